// A host of a Groomwatch bundle, for browsers and Node.js. It makes no request, and keeps no text.
import { Tokenizer } from "@huggingface/tokenizers";
import * as ort from "onnxruntime-web/wasm";

const FORMAT_VERSION = 1;
const ARRAY_TYPES = { bool: Uint8Array, float32: Float32Array, int32: Int32Array };
const parseJson = (bytes) => JSON.parse(new TextDecoder().decode(bytes));

/** Load a bundle. `readFile` maps a file's name to a promise of its content, as a Uint8Array. */
export async function loadDetector(readFile) {
  const manifest = parseJson(await readFile("manifest.json"));
  if (manifest.format_version !== FORMAT_VERSION) {
    throw new Error(`The bundle's format_version is ${manifest.format_version}, not ${FORMAT_VERSION}.`);
  }
  async function readVerified(name) {
    const bytes = await readFile(name);
    const checksum = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes)).toHex();
    if (checksum !== manifest.checksums[name]) throw new Error(`${name} differs from its checksum.`);
    return bytes;
  }
  async function loadTokenizer(name) {
    const tokenizer = new Tokenizer(parseJson(await readVerified(name)), {});
    return (text) => (text ? tokenizer.encode(text).ids : []);
  }
  const tokenize = await loadTokenizer("tokenizer.json");
  const tokenizeForModel = manifest.model ? await loadTokenizer("model_tokenizer.json") : null;
  const continuation = new RegExp(manifest.continuation_pattern, "u");
  ort.env.wasm.numThreads = 1;
  const session = await ort.InferenceSession.create(await readVerified("model.onnx"));

  /** Return the graph's inputs, except for the state. `previousText` is by the same author, or is omitted. */
  function buildInputs({ text, previousText, isLocalUser = false, isMinor = false, dismiss = false }) {
    [text, previousText] = [isLocalUser ? "" : (text ?? "").trim(), (previousText ?? "").trim()];
    const length = [...text].length;
    if (length > manifest.max_message_length) {
      throw new RangeError(`text has ${length} characters, but the limit is ${manifest.max_message_length}.`);
    }
    return {
      token_ids: tokenize(text),
      joined_token_ids: tokenize(continuation.test(`${previousText}\0${text}`) ? `${previousText} ${text}` : ""),
      ...(tokenizeForModel && { model_token_ids: tokenizeForModel(text), character_count: length }),
      from_other: length > 0,
      is_minor: isMinor,
      dismiss,
    };
  }

  /** Process one message. Store the result's `state`, and show its `explanations` if `warning` is true. */
  async function observe(state, event) {
    const feeds = Object.entries({ ...buildInputs(event), state }).map(([name, value]) => {
      const { type, shape } = manifest.inputs[name];
      const data = ARRAY_TYPES[type].from(shape.length ? value : [value]);
      return [name, new ort.Tensor(type, data, shape.length ? [data.length] : [])];
    });
    const tensors = Object.entries(await session.run(Object.fromEntries(feeds)));
    const outputs = Object.fromEntries(tensors.map(([name, { data }]) => [name, data]));
    const noticed = manifest.signals
      .map((signal, index) => ({ ...signal, contribution: outputs.contributions[index] }))
      .filter((signal) => signal.contribution > 0)
      .sort((first, second) => second.contribution - first.contribution);
    return {
      state: outputs.new_state,
      warning: Boolean(outputs.warning[0]),
      signals: noticed.map((signal) => signal.name),
      explanations: [...noticed.map((signal) => signal.text), ...(outputs.model_warns[0] ? [manifest.texts.model] : [])],
      scores: Object.fromEntries(manifest.signals.map(({ name }, index) => [name, outputs.scores[index]])),
      outputs,
    };
  }

  const createState = () => new Float32Array(manifest.inputs.state.shape[0]);
  /** Return the state after the user dismisses a warning. */
  const dismiss = async (state, { isMinor } = {}) => (await observe(state, { isMinor, dismiss: true })).state;
  // The engine compiles regular expressions and WebAssembly on first use, which would delay a real message.
  for (const text of ["where do you live", "where do you live?"]) await observe(createState(), { text });
  return { manifest, createState, buildInputs, observe, dismiss };
}
