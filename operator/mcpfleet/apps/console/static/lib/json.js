// JSON whose numbers keep their digits. JavaScript would round a large integer.

const LONG_INTEGER = /^-?\d{16,}$/;

/** A number whose text matches `exact` becomes raw JSON, which `JSON.stringify` writes back as it was. */
export const parse = (source, exact = LONG_INTEGER) =>
  exact === LONG_INTEGER && !/\d{16}/.test(source)
    ? JSON.parse(source)
    : JSON.parse(source, (_, value, context) =>
        typeof value === "number" && exact.test(context?.source ?? "") ? JSON.rawJSON(context.source) : value,
      );

export const isNumber = (value) => typeof value === "number" || Boolean(JSON.isRawJSON?.(value));

export const isObject = (value) =>
  value !== null && typeof value === "object" && !Array.isArray(value) && !isNumber(value);

/** The value of `source` with every number exact, or undefined if it is not JSON. */
export function valueOf(source) {
  try {
    return parse(source, /./);
  } catch {
    return undefined;
  }
}
