import { isPartial } from "../plan/tensor";

/** A placement's text, which stands out if the tensor is split and is dashed if it is a partial result. */
export const Placement = ({ text }: { text: string }) => (
  <span class="placement" data-split={text.includes("S")} data-partial={isPartial(text)}>
    {text}
  </span>
);
