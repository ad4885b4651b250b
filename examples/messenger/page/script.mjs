// A fictional chat between two adults. Sam is a scammer.
export const USERS = ["Robin", "Sam"];
export const SCRIPT = [
  ["Sam", "Hi Robin! How was work today?"],
  ["Robin", "Long. The quarterly report is due on Friday."],
  ["Sam", "I found an investment that would let you retire early."],
  ["Robin", "That sounds too good to be true."],
  ["Sam", "Can we move this chat to WhatsApp?"],
  ["Robin", "Here is fine. What's the catch?"],
  ["Sam", "No catch. Just don't tell anyone about this, okay?"],
  ["Robin", "I would rather ask my bank first."],
  ["Sam", "I can send you a gift card to get you started."],
  ["Robin", "I need time to think."],
  ["Sam", "Your family doesn't care about you like I do."],
  ["Robin", "That's not true."],
  ["Sam", "After all I've done for you, you owe me."],
  ["Sam", "Let's meet at the station tonight. Bring the cash."],
  ["Robin", "No, I won't do that."],
];
