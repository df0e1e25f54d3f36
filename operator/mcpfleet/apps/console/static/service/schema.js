// From a tool's JSON Schema to a form's fields, and from what was typed to JSON text.
// Text, because JavaScript would round a large integer.

import { text } from "../lib/format.js";

const MOST_FIELDS = 100;
const DEEPEST = 3;
const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$/;

const isObject = (value) => value !== null && typeof value === "object" && !Array.isArray(value);

/** Looks through local references, and through "this or null". */
function plain(schema, root) {
  for (let step = 0; step < 10 && isObject(schema); step++) {
    const { $ref, anyOf, oneOf, allOf, ...rest } = schema;
    const options = [anyOf ?? oneOf ?? allOf ?? []].flat().filter((option) => option?.type !== "null");
    if (typeof $ref === "string" && $ref.startsWith("#/")) {
      schema = {
        ...$ref
          .split("/")
          .slice(1)
          .reduce((holder, key) => holder?.[key], root),
        ...rest,
      };
    } else if (options.length === 1) {
      schema = { ...options[0], ...rest };
    } else {
      const types = [schema.type].flat().filter((type) => type !== "null");
      return { ...schema, type: types.length === 1 ? types[0] : null };
    }
  }
  return {};
}

/** Each field has a `kind`: choice, string, number, integer, lines, group, or json for all the rest. */
export function fieldsOf(root) {
  let count = 0;
  function members(schema, depth) {
    return Object.entries(isObject(schema.properties) ? schema.properties : {}).map(([name, member]) => {
      const own = plain(member, root);
      return {
        id: count++,
        name,
        required: Array.isArray(schema.required) && schema.required.includes(name),
        description: text(own.description),
        fallback: text(own.default),
        ...control(own, depth),
      };
    });
  }
  function control(schema, depth) {
    if (Array.isArray(schema.enum)) return { kind: "choice", choices: schema.enum };
    if (schema.type === "boolean") return { kind: "choice", choices: [true, false] };
    if (["string", "number", "integer"].includes(schema.type)) return { kind: schema.type };
    if (schema.type === "array" && plain(schema.items, root).type === "string") return { kind: "lines" };
    const fields = depth < DEEPEST && count < MOST_FIELDS ? members(schema, depth + 1) : [];
    return fields.length ? { kind: "group", fields } : { kind: "json" };
  }
  const fields = members(plain(root, root), 1);
  return count > MOST_FIELDS ? null : fields;
}

/** `typed` holds the text of each field by its id. What is wrong with a field goes into `faults`. */
export function toJson(fields, typed, faults) {
  const pairs = fields.map((field) => [JSON.stringify(field.name), valueOf(field, typed, faults)]);
  const given = pairs.filter(([, value]) => value !== undefined);
  return `{${given.map((pair) => pair.join(": ")).join(", ")}}`;
}

const isBlank = (field, typed) =>
  field.fields ? field.fields.every((each) => isBlank(each, typed)) : !typed[field.id];

function valueOf(field, typed, faults) {
  const value = typed[field.id] ?? "";
  const refuse = (fault) => void (faults[field.id] = fault);
  if (isBlank(field, typed) && !field.required) return undefined;
  if (field.kind === "group") return toJson(field.fields, typed, faults);
  if (field.kind === "string") return JSON.stringify(value);
  if (field.kind === "lines") return JSON.stringify(value.split("\n").filter(Boolean));
  if (!value.trim()) return refuse("This is required.");
  if (field.kind === "choice") return JSON.stringify(field.choices[value]);
  if (field.kind === "integer")
    return /^-?(0|[1-9]\d*)$/.test(value.trim()) ? value.trim() : refuse("Type a whole number.");
  if (field.kind === "number") return NUMBER.test(value.trim()) ? value.trim() : refuse("Type a number, such as 0.5.");
  try {
    JSON.parse(value);
    return value.trim();
  } catch (error) {
    return refuse(`Type JSON, with text in double quotes. ${error.message}`);
  }
}
