/** The browser's database, which all its tabs share. It outlives releases, so its records only ever gain fields. */

import { type DBSchema, type IDBPDatabase, openDB } from "idb";
import type { PlanRequest } from "../api/documents";
import type { JobKind } from "../api/reports";
import { STORAGE_NAME } from "../api/root";

/** Which piece of work this is. */
export interface Entry {
  id: string;
  /** A copy has the lineage of its original. Jobs belong to a lineage. */
  lineage: string;
  isEdited: boolean;
  /** An example or a copy is left out of the list of recent work until it is edited. */
  isListed: boolean;
}

/** All that the list needs, so that listing reads no script. */
export interface Heading extends Entry {
  title: string;
  summary: string;
  savedAt: number;
}

export interface SavedWork {
  request: PlanRequest;
  /** The last request that planned, where the present one does not. */
  lastGood?: PlanRequest | null;
  view: unknown;
}

/** A job that this browser started. Its state and its result are the server's to keep. */
export interface JobRecord<Context = unknown> {
  id: string;
  kind: JobKind;
  lineage: string;
  /** The name of the program. */
  title: string;
  /** All that the result depends on, as text. */
  subject: string;
  /** What the job's view must know besides. */
  context: Context;
  startedAt: number;
  endedAt?: number;
}

interface Schema extends DBSchema {
  headings: { key: string; value: Heading };
  works: { key: string; value: SavedWork };
  jobs: { key: string; value: JobRecord };
}

let connection: Promise<IDBPDatabase<Schema>> | null = null;

/** Rejects where the browser refuses storage. */
export async function database(): Promise<IDBPDatabase<Schema>> {
  connection ??= openDB<Schema>(STORAGE_NAME, 1, {
    upgrade(created) {
      created.createObjectStore("headings", { keyPath: "id" });
      created.createObjectStore("works");
      created.createObjectStore("jobs", { keyPath: "id" });
    },
    // As when the site's data is cleared under an open tab.
    terminated() {
      connection = null;
    },
  });
  return connection;
}

/** `crypto.randomUUID` is missing from pages that are served over plain HTTP. */
export const newId = () => crypto.getRandomValues(new Uint32Array(3)).join("-");
