// Makes one element like another, and keeps each node that stands for the same thing in both.
// So the focus stays on its control, and never passes to one that has come to be in its place.

export function morph(old, fresh, options) {
  if (!(old instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.matches("[data-keep]")) return;
  if (old.matches("template")) return old.content.replaceChildren(fresh.content);
  if (old.matches("details")) fresh.open = old.open;
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (old.matches("[type=range]") && !options.keepsSlider) old.value = old.defaultValue;

  const spare = new Map();
  for (const node of old.childNodes) {
    const key = keyOf(node);
    spare.get(key)?.push(node) ?? spare.set(key, [node]);
  }
  const children = [...fresh.childNodes].map((node) => {
    const kept = spare.get(keyOf(node))?.shift();
    if (kept) morph(kept, node, options);
    return kept ?? node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  arrange(old, children);
}

function keyOf(node) {
  if (!(node instanceof Element)) return node.nodeName;
  const { key, open, move } = node.dataset;
  const own = node.id || (key ?? open ?? move ?? node.getAttribute("href") ?? node.classList[0]);
  return `${node.nodeName} ${own}`;
}

// Moving a node takes the focus from it, so the others are moved around that one.
function arrange(parent, children) {
  let next = parent.firstChild;
  for (const child of children) {
    if (child === next || child.contains(document.activeElement)) next = child.nextSibling;
    else parent.insertBefore(child, next);
  }
}
