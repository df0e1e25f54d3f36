// URI templates (RFC 6570), with text for every variable.

const EXPRESSION = /\{([+#./;?&]?)([^{}]*)\}/g;
// For each operator: what comes first, and what goes between values.
const OPERATORS = { "": ["", ","], "+": ["", ","], "#": ["#", ","], "?": ["?", "&"] };

const variablesIn = (list) =>
  list.split(",").map((variable) => variable.match(/^(?<name>.*?)(?::(?<length>\d+)|(?<explode>\*))?$/s).groups);

/** A JSON Schema with a property for each variable. */
export function schemaOf(template) {
  const found = [...template.matchAll(EXPRESSION)].flatMap(([, operator, list]) =>
    variablesIn(list).map(({ name }) => ({ name, required: ["", "+"].includes(operator) })),
  );
  return {
    properties: Object.fromEntries(found.map(({ name }) => [name, { type: "string" }])),
    required: found.filter((each) => each.required).map((each) => each.name),
  };
}

export const expand = (template, values) =>
  template.replace(EXPRESSION, (_, operator, list) => {
    const [first, between] = OPERATORS[operator] ?? [operator, operator];
    const given = variablesIn(list).filter(({ name }) => Object.hasOwn(values, name));
    const parts = given.map(({ name, length, explode }) => {
      const value = [...values[name].toWellFormed()].slice(0, length).join("");
      if (["+", "#"].includes(operator)) return encodeURI(value).replace(/%25([\da-f]{2})/gi, "%$1");
      const encoded = encodeURIComponent(value);
      if ([";", "?", "&"].includes(operator)) return `${name}=${encoded}`;
      return explode ? encoded.replaceAll("%2F", "/") : encoded; // Servers use {path*} for several segments.
    });
    return parts.length ? first + parts.join(between) : "";
  });
