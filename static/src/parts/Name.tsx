/** A name on one line. If it does not fit it loses its start, since its end tells it from its neighbours. */
export function Name({ text }: { text: string }) {
  return (
    <span class="name">
      <bdi>{text}</bdi>
    </span>
  );
}
