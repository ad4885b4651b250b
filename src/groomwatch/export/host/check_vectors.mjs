// Runs `test_vectors.json` through the host, to check a runtime or a device.

/** Return the number of events, and a description of each tensor that differs from its expected value. */
export async function checkVectors(detector, { conversations, tolerance }) {
  const failures = [];
  for (const [conversationIndex, steps] of conversations.entries()) {
    let state = detector.createState();
    for (const [stepIndex, { event, inputs, outputs }] of steps.entries()) {
      const { previous_text: previousText, is_local_user: isLocalUser, is_minor: isMinor } = event;
      const hostEvent = { ...event, previousText, isLocalUser, isMinor };
      const result = await detector.observe(state, hostEvent);
      const actualTensors = { ...detector.buildInputs(hostEvent), ...result.outputs };
      for (const [name, value] of Object.entries({ ...inputs, ...outputs })) {
        const [actual, expected] = [actualTensors[name], value].map((each) => (each.length >= 0 ? [...each] : [each]));
        const isClose = (number, index) =>
          Math.abs(actual[index] - number) <= tolerance * (name in inputs ? 0 : Math.max(1, Math.abs(number)));
        if (actual.length !== expected.length || !expected.every(isClose)) {
          failures.push(`Conversation ${conversationIndex}, step ${stepIndex}: ${name} is ${actual}, not ${expected}.`);
        }
      }
      state = result.state;
    }
  }
  return { eventCount: conversations.flat().length, failures };
}
