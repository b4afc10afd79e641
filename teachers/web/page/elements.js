// Access to the document's elements.
"use strict";

const getElement = (id) => document.getElementById(id);

function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Skips unchanged text, which would lose its selection and be read out again.
function setText(id, value) {
  if (getElement(id).textContent !== String(value)) getElement(id).textContent = value;
}
