import { useEffect, useState } from "preact/hooks";
import type { Heading } from "../state/database";
import { entry } from "../state/entry";
import { recentWork, refreshRecent, removeWork } from "../state/recent";

const TIME = new Intl.DateTimeFormat("en", { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat("en", { month: "short", day: "numeric" });

const formatMoment = (moment: number) =>
  (new Date(moment).toDateString() === new Date().toDateString() ? TIME : DAY).format(moment);

/** What this browser has kept, newest first. Choosing what is open gives null, since it would only lose its Undo. */
export function RecentWork({ onChoose }: { onChoose: (id: string | null) => void }) {
  useEffect(() => {
    refreshRecent();
  }, []);
  if (recentWork.value.length === 0) return null;
  return (
    <section class="recent-work" aria-label="Recent work">
      <h2>Recent work</h2>
      <ol>
        {recentWork.value.map((heading) => (
          <Row key={heading.id} heading={heading} onChoose={onChoose} />
        ))}
      </ol>
    </section>
  );
}

function Row({ heading, onChoose }: { heading: Heading; onChoose: (id: string | null) => void }) {
  const { id, title, summary, savedAt, isEdited } = heading;
  const isOpen = id === entry.value?.id;
  // Removing cannot be undone, so it takes a second click.
  const [isAsking, setAsking] = useState(false);
  const facts = [isOpen ? "Open now" : formatMoment(savedAt), isEdited && "edited", summary]
    .filter(Boolean)
    .join(" · ");
  return (
    <li>
      <button
        type="button"
        class="option"
        title={`${title}\n${facts}`}
        aria-current={isOpen}
        onClick={() => onChoose(isOpen ? null : id)}
      >
        <strong>{title}</strong>
        <span class="muted">{facts}</span>
      </button>
      {!isOpen && (
        <button
          type="button"
          class="remove"
          data-asking={isAsking}
          aria-label={isAsking ? `Remove ${title} for good` : `Remove ${title}`}
          onClick={() => (isAsking ? removeWork([id]) : setAsking(true))}
          onBlur={() => setAsking(false)}
        >
          {isAsking ? "Remove?" : "×"}
        </button>
      )}
    </li>
  );
}
