import type { Plan } from "../plan/plan";
import { Sentence } from "./Sentence";

/** How far to rely on the predicted times. */
export function Trust({ trust: { checked, message } }: Pick<Plan, "trust">) {
  return (
    <p class={checked ? "hint" : "callout warning"}>
      {!checked && <strong>Unchecked. </strong>}
      <Sentence isPlain text={message} />
    </p>
  );
}
