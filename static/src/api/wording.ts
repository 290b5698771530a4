/** A job's refusal in the words of the page's forms. The server names the fields of its API, which nobody here typed. */

import { withCommas } from "../format";

const FIELDS = new Map([
  ["devices", { name: "The number of devices", unit: "" }],
  ["time_limit", { name: "The time to stop after", unit: " seconds" }],
  ["memory_limit", { name: "The memory per device", unit: " bytes" }],
  ["first_token_seconds", { name: "The time to the first token", unit: " seconds" }],
  ["token_seconds", { name: "The time for each token", unit: " seconds" }],
  ["trials", { name: "The number of trials", unit: "" }],
  ["steps", { name: "The number of steps or tokens", unit: "" }],
  ["dims", { name: "A batch or a sequence", unit: "" }],
]);

const SENTENCES: [RegExp, string][] = [
  [/Search it on those, without `devices`\./, "Choose This mesh to search it on those."],
  [/a `seq` of (\d+) or more/, "sequences of $1 tokens or more"],
  [
    /^The shape .* passes the limit of 2\^\d+ elements\./,
    "These sizes are too large. $& Make the batch or the sequence smaller.",
  ],
  [/ \(AXISCOPE_\w+\)( \w+)\./, "$1, which whoever runs the server can raise."],
];

export function inPageWords(message: string): string {
  const [, field = "", rest = ""] = message.match(/^`(\w+)`(:.*| (?:is|maps) .*)/s) ?? [];
  const known = FIELDS.get(field);
  const most = rest.match(/less than or equal to (\d+)\.$/)?.[1];
  const worded = !known
    ? message
    : most
      ? `${known.name} can be at most ${withCommas(BigInt(most))}${known.unit}.`
      : known.name + rest;
  return SENTENCES.reduce((text, [pattern, sentence]) => text.replace(pattern, sentence), worded);
}
