import { plan } from "../state/store";
import { picks } from "./picking";

const MAX_LINK_LENGTH = 34;

/** The end of a dotted name tells tensors apart, so a long one loses its start. */
function shorten(name: string): string {
  const parts = name.split(".");
  let start = 0;
  while (start < parts.length - 2 && parts.slice(start).join(".").length > MAX_LINK_LENGTH) start += 1;
  return start ? `…${parts.slice(start).join(".")}` : name;
}

export function TensorLink({ name, axis }: { name: string; axis?: number }) {
  return (
    <button type="button" class="tensor-link" title={name} {...picks({ tensor: name, axis })}>
      {shorten(name)}
    </button>
  );
}

/** The compiler's prose. Names in backticks become links where the plan has such a tensor, unless `isPlain`. */
export function Sentence({ text, isPlain }: { text: string; isPlain?: boolean }) {
  const pieces = text.split(/`([^`]+)`/).map((piece, index) => {
    if (index % 2 === 0) return piece;
    const isLink = !isPlain && plan.value?.tensors.has(piece);
    return isLink ? <TensorLink key={index} name={piece} /> : <code key={index}>{piece}</code>;
  });
  return <>{pieces}</>;
}
