// Loads the bundle, delivers each message to both phones, and plays the script.
import { loadDetector } from "./bundle/host.mjs";
import { Phone } from "./phone.mjs";
import { SCRIPT, USERS } from "./script.mjs";

const PLAY_INTERVAL_MS = 900;
const [playButton, nextButton, restartButton, status] = ["play", "next", "restart", "status"].map((id) =>
  document.getElementById(id),
);
let detector;
let scriptIndex = 0;
let playTimer = null;
let lastTask = Promise.resolve();

function enqueue(task) {
  lastTask = lastTask.then(task).catch((error) => {
    status.textContent = `The detector failed: ${error.message}`;
  });
}

const phones = USERS.map(
  (user, index) => new Phone(user, USERS[1 - index], { enqueue, send: (text) => enqueue(() => deliver(user, text)) }),
);
document.getElementById("phones").append(...phones.map((phone) => phone.element));

async function deliver(author, text) {
  for (const phone of phones) {
    if (await phone.addMessage(author, text)) setPlaying(false);
  }
}

function setPlaying(isPlaying) {
  clearInterval(playTimer);
  playTimer = isPlaying ? setInterval(() => enqueue(() => playTimer && playNextMessage()), PLAY_INTERVAL_MS) : null;
  playButton.textContent = isPlaying ? "Pause" : "Play";
}

function updateControls() {
  playButton.disabled = nextButton.disabled = scriptIndex === SCRIPT.length;
  restartButton.disabled = false;
  status.textContent = scriptIndex ? `Message ${scriptIndex} of ${SCRIPT.length}` : "Play the script, or type in either phone.";
  if (scriptIndex === SCRIPT.length) setPlaying(false);
}

async function playNextMessage() {
  if (scriptIndex < SCRIPT.length) await deliver(...SCRIPT[scriptIndex++]);
  updateControls();
}

function restart() {
  scriptIndex = 0;
  setPlaying(false);
  for (const phone of phones) phone.reset(detector);
  updateControls();
}

async function readBundleFile(name) {
  const response = await fetch(`bundle/${name}`);
  if (!response.ok) throw new Error(`bundle/${name} returned status ${response.status}.`);
  return response.bytes();
}

playButton.addEventListener("click", () => {
  setPlaying(!playTimer);
  if (playTimer) enqueue(playNextMessage);
});
nextButton.addEventListener("click", () => enqueue(playNextMessage));
restartButton.addEventListener("click", () => enqueue(restart));
enqueue(async () => {
  detector = await loadDetector(readBundleFile);
  restart();
});
