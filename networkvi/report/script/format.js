// Numbers and counts as the reader sees them. A missing number is a dash.

export const count = (n) => n.toLocaleString("en");

export const counted = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

export const capital = (text) => text[0].toUpperCase() + text.slice(1);

export const fixed = (value) => value?.toFixed(2) ?? "–";

export const percent = (value) => (value === null ? "–" : `${(100 * value).toFixed(value < 0.1 ? 1 : 0)}%`);

export const brief = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 }).replace("-", "−");

export function signed(value) {
  if (value === null || value === undefined) return "–";
  // Only the slopes of a trend come with more than two decimals.
  const isFine = Math.abs(value) < 0.1 && Number(value.toFixed(2)) !== value;
  const size = isFine ? Math.abs(value).toPrecision(2) : Math.abs(value).toFixed(2);
  return size === "0.00" ? size : (value > 0 ? "+" : "−") + size;
}

export function pValue(value) {
  if (value === null || value === undefined) return "–";
  if (value < 1e-99) return "<1e-99";
  return value < 0.001 ? value.toExponential(1) : value.toPrecision(2);
}
