import { plan, selectedTensor } from "../state/store";
import { picks } from "./picking";

const MAX_FULL_LENGTH = 24;

/** A long name loses the start that it shares with the selected tensor's, or with no selection all but three parts. */
function shorten(name: string): string {
  const parts = name.split(".");
  const known = selectedTensor.value?.name.split(".") ?? parts.slice(0, -3);
  const start = parts.findIndex((part, index) => part !== known[index] || index >= parts.length - 2);
  return name.length > MAX_FULL_LENGTH && start > 0 ? `…${parts.slice(start).join(".")}` : name;
}

/** A dotted name that wraps after its dots. */
export function Dotted({ name }: { name: string }) {
  return <>{name.split(/(?<=\.)/).flatMap((part, index) => [part, <wbr key={index} />])}</>;
}

export function TensorLink({ name, axis, isFull }: { name: string; axis?: number; isFull?: boolean }) {
  return (
    <button type="button" class="tensor-link" title={name} {...picks({ tensor: name, axis })}>
      <Dotted name={isFull ? name : shorten(name)} />
    </button>
  );
}

/** The compiler's prose. Names in backticks become links where the plan has such a tensor, unless `isPlain`. */
export function Sentence({ text, isPlain }: { text: string; isPlain?: boolean }) {
  const pieces = text.split(/`([^`]+)`/).map((piece, index) => {
    if (index % 2 === 0) return piece;
    const isLink = !isPlain && plan.value?.tensors.has(piece);
    return isLink ? (
      <TensorLink key={index} name={piece} />
    ) : (
      <code key={index}>
        <Dotted name={piece} />
      </code>
    );
  });
  return <>{pieces}</>;
}
