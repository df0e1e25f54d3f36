// From a JSON Schema to a form's fields, and between what was typed and JSON text.
// What was typed is kept by field id as { text, fixed }, where `fixed` is JSON that is sent in place of the text.

import { text } from "../lib/format.js";
import { isNumber, isObject, valueOf } from "../lib/json.js";

const MOST_FIELDS = 100;
const DEEPEST = 3;
const INTEGER = /^-?(0|[1-9]\d*)$/;
const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$/;
export const EMPTY = { string: '""', lines: "[]", choices: "[]", group: "{}" };

/** Looks through local references, and through "this or null", which it notes as `nullable`. */
function plain(schema, root) {
  for (let step = 0; step < 10 && isObject(schema); step++) {
    const { $ref, anyOf, oneOf, allOf, ...rest } = schema;
    const all = [anyOf ?? oneOf ?? allOf ?? []].flat();
    const options = all.filter((option) => option?.type !== "null");
    if (options.length < all.length) rest.nullable = true;
    if (typeof $ref === "string" && $ref.startsWith("#/")) {
      const path = $ref.split("/").slice(1);
      schema = { ...path.reduce((holder, key) => holder?.[key], root), ...rest };
    } else if (options.length === 1) {
      schema = { ...options[0], ...rest };
    } else {
      const types = [schema.type].flat().filter((type) => type !== "null");
      const nullable = rest.nullable === true || [schema.type].flat().includes("null");
      return { ...rest, nullable, type: types.length === 1 ? types[0] : null };
    }
  }
  return {};
}

/** Each field has a `kind`: choice, choices, string, number, integer, lines, group, or json for all the rest. */
export function fieldsOf(root) {
  let count = 0;
  function members(schema, path) {
    return Object.entries(isObject(schema.properties) ? schema.properties : {}).map(([name, member]) => {
      const own = plain(member, root);
      count++;
      const field = {
        name,
        required: Array.isArray(schema.required) && schema.required.includes(name),
        nullable: Boolean(own.nullable),
        description: text(own.description),
        fallback: own.default === null ? "null" : text(own.default),
        ...control(own, [...path, name]),
      };
      return { ...field, id: JSON.stringify([...path, name, field.kind]) };
    });
  }
  function control(schema, path) {
    const item = schema.type === "array" ? plain(schema.items, root) : {};
    if (Array.isArray(schema.enum)) return { kind: "choice", choices: schema.enum };
    if (Array.isArray(item.enum)) return { kind: "choices", choices: item.enum };
    if (schema.type === "boolean") return { kind: "choice", choices: [true, false] };
    if (["string", "number", "integer"].includes(schema.type)) return { kind: schema.type };
    if (item.type === "string") return { kind: "lines" };
    const fields = path.length < DEEPEST && count < MOST_FIELDS ? members(schema, path) : [];
    return fields.length ? { kind: "group", fields } : { kind: "json" };
  }
  const fields = members(plain(root, root), []);
  return count > MOST_FIELDS ? null : fields;
}

/** What is wrong with a field goes into `faults`. Unless `complete`, a required field may still be blank. */
export function toJson(fields, typed, faults, complete = true) {
  const isBlank = (field) =>
    !typed[field.id]?.fixed && (field.fields ? field.fields.every(isBlank) : !typed[field.id]?.text);
  function object(members) {
    const pairs = members.map((field) => [JSON.stringify(field.name), value(field)]);
    const given = pairs.filter(([, json]) => json !== undefined);
    return `{${given.map((pair) => pair.join(": ")).join(", ")}}`;
  }
  function value(field) {
    const { kind, id } = field;
    const { text: source = "", fixed } = typed[id] ?? {};
    const refuse = (fault) => void (faults[id] = fault);
    if (fixed) return fixed;
    if (isBlank(field)) {
      if (!field.required) return undefined;
      if (field.nullable) return "null";
      if (kind !== "group") return EMPTY[kind] ?? (complete ? refuse("This is required.") : undefined);
    }
    if (kind === "group") return object(field.fields);
    if (kind === "string") return JSON.stringify(source);
    const word = source.trim();
    if (kind === "lines")
      return Array.isArray(valueOf(word)) ? word : JSON.stringify(source.split("\n").filter(Boolean));
    if (word === "null" && field.nullable) return word;
    if (kind === "integer") return INTEGER.test(word) ? word : refuse("Type a whole number.");
    if (kind === "number") return NUMBER.test(word) ? word : refuse("Type a number, such as 0.5.");
    return valueOf(word) === undefined ? refuse("Type JSON, with text in double quotes.") : word;
  }
  return object(fields);
}

/** What to type so that `toJson` gives this JSON. Throws when the form cannot hold it. */
export function fromJson(fields, source) {
  const typed = {};
  function object(members, given) {
    for (const [name, value] of Object.entries(given)) {
      const field = members.find((each) => each.name === name);
      if (!field) throw new Error(`The form has no field for ${name}.`);
      typed[field.id] = entry(field, value);
      if (!typed[field.id]) throw new Error(`The form's field ${name} cannot hold this value.`);
    }
    const implied = members.find((each) => each.required && !Object.hasOwn(given, each.name));
    if (implied && (implied.nullable || EMPTY[implied.kind])) throw new Error(`The form always sends ${implied.name}.`);
  }
  function entry(field, value) {
    const json = JSON.stringify(value);
    const isChoice = (each) => field.choices.some((choice) => JSON.stringify(choice) === JSON.stringify(each));
    if (json === "null" && field.nullable) return { fixed: json };
    if (json === EMPTY[field.kind]) return field.required && !field.nullable ? {} : { fixed: json };
    switch (field.kind) {
      case "group":
        return isObject(value) && (object(field.fields, value), {});
      case "string":
        return typeof value === "string" && { text: value };
      case "lines":
        return Array.isArray(value) && { text: survivesAsLines(value) ? value.join("\n") : json };
      case "choice":
        return isChoice(value) && { text: json };
      case "choices":
        return Array.isArray(value) && value.every(isChoice) && { text: json };
      default:
        return (field.kind === "json" || isNumber(value)) && { text: json };
    }
  }
  const given = valueOf(source);
  if (!isObject(given)) throw new Error("This is not a JSON object.");
  object(fields, given);
  return typed;
}

const survivesAsLines = (items) =>
  items.every((item) => typeof item === "string" && /^[^\r\n]+$/.test(item)) &&
  !Array.isArray(valueOf(items.join("\n")));
