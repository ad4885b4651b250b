// One user's phone: what an app does to integrate the bundle. Text is only ever assigned to `textContent`.

function createElement(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className, dir: "auto" });
}

export class Phone {
  #detector;
  #state; // The detector's state for the contact. A real app stores it with the conversation.
  #previousMessage;
  element = document.querySelector("#phone").content.firstElementChild.cloneNode(true);

  /** `enqueue` runs tasks one at a time, since each needs the previous one's state. `send` takes a text. */
  constructor(user, contact, { enqueue, send }) {
    this.user = user;
    this.element.ariaLabel = this.#find("h2").textContent = `${user}'s phone`;
    this.#find(".contact strong").textContent = contact;
    this.#find(".avatar").textContent = contact[0];
    const input = this.#find("input");
    input.placeholder = input.ariaLabel = `Write as ${user}`;
    this.#find("form").addEventListener("submit", (event) => {
      event.preventDefault();
      if (input.value.trim()) send(input.value);
      input.value = "";
    });
    this.#find(".dismiss").addEventListener("click", () => enqueue(() => this.#answer(false)));
    this.#find(".report").addEventListener("click", () => enqueue(() => this.#answer(true)));
  }

  /** Start an empty conversation. */
  reset(detector) {
    [this.#detector, this.#state, this.#previousMessage] = [detector, detector.createState(), undefined];
    this.#find(".messages").replaceChildren();
    this.#find(".warning").hidden = true;
    for (const control of this.#find("form").elements) control.disabled = false;
  }

  /** Show a message, and return whether it raises a warning. */
  async addMessage(author, text) {
    const isLocalUser = author === this.user;
    const previousText = this.#previousMessage?.author === author ? this.#previousMessage.text : undefined;
    const result = await this.#detector.observe(this.#state, { text, previousText, isLocalUser, isMinor: false });
    [this.#state, this.#previousMessage] = [result.state, { author, text }];
    const warning = this.#find(".warning");
    if (result.warning) {
      this.#find("h3").textContent = this.#detector.manifest.texts.title;
      this.#find(".warning p").textContent = this.#detector.manifest.texts.advice;
      warning.hidden = false;
    }
    // An unanswered warning gains the later reasons, so that a dismissal clears none that the user has not seen.
    const reasons = this.#find(".warning ul");
    if (warning.hidden) reasons.replaceChildren();
    for (const reason of warning.hidden ? [] : result.explanations) {
      if (![...reasons.children].some((item) => item.textContent === reason)) reasons.append(createElement("li", reason));
    }
    this.#appendItem(text, isLocalUser ? "sent" : "received");
    if (result.warning) warning.scrollIntoView({ block: "nearest" });
    return result.warning;
  }

  async #answer(isReport) {
    if (this.#find(".warning").hidden) return; // The second click of a double click.
    if (!isReport) this.#state = await this.#detector.dismiss(this.#state, { isMinor: false });
    this.#find(".warning").hidden = true;
    this.#find(".warning ul").replaceChildren();
    const note = isReport
      ? "You reported this chat. A real app would now send it to its safety team. This page sends nothing."
      : "You said this is fine. You'll still be warned if something new and stronger comes up.";
    this.#appendItem(note, "note");
    this.#find(".messages").focus({ preventScroll: true });
  }

  #appendItem(text, className) {
    const list = this.#find(".messages");
    list.append(createElement("li", text, className));
    list.scrollTop = list.scrollHeight;
  }

  #find(selector) {
    return this.element.querySelector(selector);
  }
}
