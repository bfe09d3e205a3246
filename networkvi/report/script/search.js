// What a search finds: exact names first, then whole words, then the starts of words.

import { data, holdersOf } from "./data.js";

const wordsOf = (text) =>
  text
    .toLowerCase()
    .split(/[^\p{L}\p{N}]+/u)
    .filter(Boolean);

// 0 is the best match, and Infinity none. A short word must be whole: "T" does not find "transport".
function closeness(name, words) {
  const own = wordsOf(name);
  const [text, phrase] = [` ${own.join(" ")} `, ` ${words.join(" ")} `];
  if (!words.length) return Infinity;
  if (text === phrase) return 0;
  if (text.startsWith(phrase)) return 2;
  if (text.includes(phrase)) return 3;
  if (words.every((word) => own.includes(word))) return 4;
  const fits = (word, other) => other === word || (word.length > 2 && (other.startsWith(word) || `${other}s` === word));
  return words.every((word) => own.some((other) => fits(word, other))) ? 5 : Infinity;
}

const best = (names, words) => Math.min(...names.map((name) => closeness(name, words)));

const closestFirst = (found) => found.filter(({ score }) => score < Infinity).sort((a, b) => a.score - b.score);

export function findFeatures(query) {
  const words = wordsOf(query);
  const scored = (features) =>
    features.names.map((name, feature) => ({
      features,
      feature,
      score: best([name, ...features.aliases[feature]], words),
    }));
  return closestFirst(data.features.flatMap(scored));
}

export function findContrasts(query) {
  const words = wordsOf(query);
  return closestFirst(data.contrasts.map((contrast) => ({ contrast, score: closeness(contrast.name, words) })));
}

// The closeness of each item that matches. To hold a gene of exactly that name is second only to an exact name,
// and counts for more if the item's name has it too.
export function findItems(set, query) {
  const words = wordsOf(query);
  const scores = set.ids.map((id, item) =>
    id.toLowerCase() === query.trim().toLowerCase() ? 0 : best([set.names[item], id], words),
  );
  for (const { features, feature } of findFeatures(query).filter(({ score }) => score === 0)) {
    const lists = (item) =>
      set.weights[item].some((entry) => entry.modality === features.modality && entry.feature === feature);
    const holders = set.weights
      ? [...set.ids.keys()].filter(lists)
      : features === set.features
        ? holdersOf(set, feature)
        : [];
    for (const item of holders) scores[item] = Math.min(scores[item], scores[item] < 5 ? 0.5 : 1);
  }
  return new Map([...scores.entries()].filter(([, score]) => score < Infinity));
}
