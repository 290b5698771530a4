/** How long so many tokens take, and what they cost. Neither changes the ranking. */

import { formatDollars, formatDuration, parseAmount } from "../../format";
import { Labelled, NumberField } from "./Fields";
import { kind, price, tokens } from "./question";

export function BudgetFields() {
  const isWrong = tokens.value.trim() !== "" && !parseAmount(tokens.value);
  return (
    <div class="budget">
      <Labelled label="Tokens in all">
        <input
          placeholder={kind.value === "train" ? "e.g. 300B" : "e.g. 1B"}
          spellcheck={false}
          aria-invalid={isWrong}
          value={tokens.value}
          onInput={(event) => {
            tokens.value = event.currentTarget.value;
          }}
        />
      </Labelled>
      <NumberField label="$ a GPU-hour" placeholder="e.g. 2.50" target={price} />
      {isWrong && <p class="hint bad">Give a count such as 300B, 15T or 2e12.</p>}
    </div>
  );
}

/** The columns that the budget adds, each with its text for a speed in tokens a second. */
export function budgetColumns(devices: number): { heading: string; text: (speed: number) => string }[] {
  const [amount, rate] = [parseAmount(tokens.value), price.value];
  const duration = amount && { heading: "Takes", text: (speed: number) => formatDuration(amount / speed) };
  const cost = rate && {
    heading: amount ? "Costs" : "1M tokens",
    text: (speed: number) => formatDollars(((amount ?? 1e6) / speed / 3600) * devices * rate),
  };
  return [duration, cost].flatMap((column) => column || []);
}
