// The HTTP client. The token is sent in a header, so that it is never in a URL.

import { createElement } from "./dom.js";

export const tokenStorage = {
  get: () => sessionStorage.getItem("token"),
  set: (token) => sessionStorage.setItem("token", token),
  clear: () => sessionStorage.removeItem("token"),
};

/** `status` is the HTTP status, or 0 if there was no response. */
export class RequestError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function sendRequest(method, path, body, headers = {}) {
  if (body !== undefined && !(body instanceof Blob)) {
    body = JSON.stringify(body);
    headers["Content-Type"] = "application/json";
  }
  if (tokenStorage.get()) headers.Authorization = `Bearer ${encodeURIComponent(tokenStorage.get())}`;
  const keepalive = method === "DELETE"; // A claim is released while the tab closes.
  const response = await fetch(`../v1/${path}`, { method, headers, body, keepalive }).catch(() => {
    throw new RequestError(0, "The service did not respond. Check the connection, and try again.");
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  throw new RequestError(response.status, typeof detail === "string" ? detail : `The service responded with ${response.status}.`);
}

/** `path` is relative to /v1/. `body` is a Blob, or a value to send as JSON. */
export async function requestJson(method, path, body, headers) {
  const response = await sendRequest(method, path, body, headers);
  return response.status === 204 ? null : response.json();
}

export async function downloadFile(fileName, method, path, body) {
  const response = await sendRequest(method, path, body);
  const href = URL.createObjectURL(await response.blob());
  createElement("a", { href, download: fileName }).click();
  URL.revokeObjectURL(href);
}
