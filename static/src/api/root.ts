/** Where this page's server is. A proxy may have put it under a path, which only the page's own script can tell. */

/** It ends in a slash. */
export const ROOT = new URL("..", import.meta.url);

/** What starts the names of all that the browser keeps. Servers under different paths of one host share no token. */
export const STORAGE_NAME = `axiscope${ROOT.pathname.slice(0, -1)}`;

export const addressOf = (path: string) => new URL(path, ROOT).href;
