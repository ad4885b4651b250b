"""The review queue: which conversations a reviewer should read first, and why.

`evidence` and `model_predictions` score the messages, `priority` and `queue_order` sort the conversations,
and `entry_builder` and `accounts` build the entries. `scanning` runs these steps. A large input first goes
through `partitioned`, which selects the conversations that can appear in its queue.
"""

from importlib.resources import files

BUILTIN_WEIGHTS_FILE = files(__name__) / "stage_weights.toml"
QUEUE_FORMATS = ("table", "jsonl", "json", "csv", "html")
