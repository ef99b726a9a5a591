// Runs the passkey ceremonies and the countdown. All content comes rendered from the server.

const STAGE_POLL_MS = 2000;
const WARNING_SECONDS = 30;
const CEREMONY_ERRORS = {
  NotAllowedError: "The passkey was not used, so nothing was sent. You can try again.",
  InvalidStateError: "This device already has a passkey for you.",
  SecurityError: "Passkeys do not work at this address. Open the link exactly as you got it.",
};

const buttons = document.querySelectorAll("button[data-post]");
let busy = false;

const decode = (text) => Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (c) => c.charCodeAt(0));
const encode = (buffer) =>
  btoa(String.fromCharCode(...new Uint8Array(buffer))).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");

// The standard's own JSON conversions are missing before Safari 18.4, and from some password managers.
function parseOptions(json) {
  const options = JSON.parse(json);
  options.challenge = decode(options.challenge);
  for (const item of [options.user ?? [], options.allowCredentials ?? [], options.excludeCredentials ?? []].flat()) {
    item.id = decode(item.id);
  }
  return { publicKey: options };
}

function credentialJson(credential) {
  const response = {};
  for (const name of ["clientDataJSON", "attestationObject", "authenticatorData", "signature"]) {
    if (credential.response[name]) response[name] = encode(credential.response[name]);
  }
  return { id: credential.id, rawId: encode(credential.rawId), type: credential.type, response };
}

async function ceremony({ create, get }) {
  if (!window.PublicKeyCredential) throw new Error("This browser has no passkeys. Open the link in another one.");
  const { credentials } = navigator;
  return credentialJson(await (create ? credentials.create(parseOptions(create)) : credentials.get(parseOptions(get))));
}

async function post(url, body) {
  const token = document.querySelector("meta[name=csrf-token]").content;
  const headers = { "content-type": "application/json", "x-csrf-token": token };
  const response = await fetch(url, { method: "POST", headers, body: JSON.stringify(body) }).catch(() => null);
  const answer = await response?.json().catch(() => null);
  if (!answer) throw new Error("The server did not answer, so this may not have been recorded. Please try again.");
  if (!response.ok) throw new Error(answer.detail);
  return answer;
}

// Not `disabled`, which would take the focus away from someone using a keyboard.
function setBusy(value) {
  busy = value;
  for (const button of buttons) button.setAttribute("aria-disabled", value);
}

async function press({ dataset }) {
  if (busy) return;
  setBusy(true);
  const error = document.getElementById("error");
  error.textContent = "";
  try {
    const body = JSON.parse(dataset.body ?? "{}");
    if (dataset.create || dataset.get) body.credential = await ceremony(dataset);
    const { next } = await post(dataset.post || location.pathname, body);
    // A new load, unlike a reload, starts at the top, where the result is.
    location.replace(next ?? location.pathname);
  } catch (cause) {
    error.textContent = CEREMONY_ERRORS[cause.name] ?? cause.message;
    error.scrollIntoView({ block: "nearest" });
    setBusy(false);
  }
}

function countDown(timer) {
  // Counted from the server's figure, so a device whose clock is set wrong still shows the right time.
  const end = Date.now() + timer.dataset.seconds * 1000;
  const warning = document.getElementById("warning");
  setInterval(() => {
    const left = Math.max(0, Math.ceil((end - Date.now()) / 1000));
    timer.textContent = `${Math.floor(left / 60)}:${String(left % 60).padStart(2, "0")}`;
    if (left <= WARNING_SECONDS && warning && !warning.textContent) {
      warning.textContent = `Less than ${WARNING_SECONDS} seconds are left to decide.`;
      timer.parentElement.classList.add("urgent");
    }
  }, 250);
}

// The request may expire, be signed, or be decided on another device.
async function followStage(shown) {
  const answer = await fetch(`${location.pathname}/stage`).then((response) => response.json()).catch(() => null);
  if (answer && answer.stage !== shown && !busy) location.replace(location.pathname);
  else setTimeout(followStage, STAGE_POLL_MS, shown);
}

for (const button of buttons) {
  // The second half of a double click may have been aimed at the page before this one.
  button.addEventListener("click", (event) => event.detail > 1 || press(button));
}
document.querySelectorAll("[role=timer]").forEach(countDown);
const stage = document.querySelector("[data-stage]")?.dataset.stage;
if (stage) setTimeout(followStage, STAGE_POLL_MS, stage);
