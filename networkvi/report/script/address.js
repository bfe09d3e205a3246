// The whole view lives in the address, so that Back, reloading and a copied link all keep it.

import { data } from "./data.js";

export const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export function href(changes, base = address()) {
  const entries = Object.entries({ ...base, ...changes }).filter(([, value]) => value !== null && value !== undefined);
  return `#${new URLSearchParams(entries)}`;
}

export function go(changes, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", href(changes));
  dispatchEvent(new HashChangeEvent("hashchange"));
}

// A link to another view keeps only the comparison and the map's labels.
export const viewHref = (changes) => href(changes, { group: address().group, labels: address().labels });

export const itemHref = (set, item, changes = {}) =>
  viewHref({ view: "results", set: set.id, id: set.ids[item], ...changes });

export const featureHref = (features, feature) =>
  viewHref({ view: "gene", modality: features.modality, id: features.ids[feature] });

export const currentSet = () => data.sets.find((set) => set.id === address().set) ?? data.sets[0];

export const currentContrast = () =>
  Math.max(
    0,
    data.contrasts.findIndex((contrast) => contrast.id === address().group),
  );
