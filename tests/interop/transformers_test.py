"""The gpt example loads, fine-tunes and exports GPT-2 as transformers does. The only argument is gpt."""

import json
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import torch
import transformers
from huggingface_hub import snapshot_download
from transformers.modeling_utils import load_state_dict
from transformers.utils.hub import get_checkpoint_shard_files

GPT = Path(sys.argv.pop())
TOKENISE = Path(__file__).parents[2] / "examples/gpt/tokenise.py"
TEXT = """The ferry left the harbour at six in the morning, before the market had opened. There were only a few people
on board: a nurse on her way home from the night shift, two students with bicycles, and an old man who carried a box of
tomato plants. The water was calm, and the island could already be seen through the mist. The crossing takes about forty
minutes in summer, but in winter it can take more than an hour, because the boat has to go around the sandbank. The
captain has worked on this route for twenty years. He says that the bridge, which the government has promised many
times, will never be built, and that most of the people on the island do not want it anyway. They like to know that the
last boat has gone, and that nobody else will come until the next day. The café at the pier opens when it arrives."""
CONTEXT = 48


def run(*command: object) -> str:
    ending = subprocess.run([str(word) for word in command], capture_output=True, text=True, timeout=900)
    if ending.returncode != 0:
        raise AssertionError(f"{command} ended with status {ending.returncode}:\n{ending.stdout}{ending.stderr}")
    return ending.stdout


def loss_of(model: torch.nn.Module, windows: torch.Tensor) -> torch.Tensor:
    return model(windows, labels=windows).loss


class Gpt2(unittest.TestCase):
    @classmethod
    def setUpClass(cls) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        files = ["config.json", "model.safetensors", "tokenizer.json"]
        cls.base = Path(snapshot_download("openai-community/gpt2", allow_patterns=files))
        tokeniser = transformers.PreTrainedTokenizerFast(tokenizer_file=str(cls.base / "tokenizer.json"))
        # gpt trains on the first two of the three windows, and validates on the last.
        cls.tokens = tokeniser(TEXT).input_ids
        cls.training, cls.validation = torch.tensor(cls.tokens).unfold(0, CONTEXT + 1, CONTEXT).split([2, 1])

    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        (self.folder / "text").write_text(TEXT, encoding="utf-8")
        run(sys.executable, TOKENISE, self.base, self.folder / "text", self.folder / "tokens")

    def our_loss(self, *flags: object, workers: int = 1) -> float:
        launcher = [GPT.with_name("lockstep-run"), "-n", workers, "--output-dir", self.folder]
        data = ["--tokens", self.folder / "tokens", "--context", CONTEXT]
        run(*launcher, GPT, "--distribute", "multi", "--json", *data, *flags)
        return json.loads((self.folder / "0.out").read_text().splitlines()[-1])["validation_loss"]

    def open(self, folder: Path) -> torch.nn.Module:
        model, report = transformers.AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
        self.assertEqual({kind: names for kind, names in report.items() if names}, {})
        return model.float().eval()

    def check_loss(self, what: str, ours: float, model: torch.nn.Module, tolerance: float) -> None:
        with torch.no_grad():
            theirs = loss_of(model, self.validation).item()
        print(f"{what}: {ours:.6f}, and {theirs:.6f} in transformers {transformers.__version__}")
        self.assertAlmostEqual(ours, theirs, delta=tolerance)

    def test_tokenise_gives_the_tokens_of_transformers(self) -> None:
        written = (self.folder / "tokens").read_bytes()[1024:]
        self.assertEqual([token for (token,) in struct.iter_unpack("<H", written)], self.tokens)

    def test_the_published_folder_and_three_bf16_files_give_the_loss_of_transformers(self) -> None:
        model = self.open(self.base)
        self.check_loss("as published", self.our_loss("--init-from", self.base, "--steps", 0), model, 1e-4)

        split = self.folder / "split"
        model.bfloat16().save_pretrained(split, max_shard_size="100MB")
        self.assertEqual(len(list(split.glob("model-*-of-00003.safetensors"))), 3)
        ours = self.our_loss("--init-from", split, "--steps", 0)
        self.check_loss("three bf16 files", ours, self.open(split), 1e-4)

    def test_two_workers_fine_tune_as_pytorch_does_and_transformers_opens_the_export(self) -> None:
        tuned = self.folder / "tuned"
        update = ["--steps", 2, "--global-batch", 2, "--learning-rate", 1e-4, "--warm-up", 0, "--weight-decay", 0]
        ours = self.our_loss("--init-from", self.base, *update, "--export", tuned, workers=2)
        exported = self.open(tuned)
        self.check_loss("the export", ours, exported, 1e-4)
        self.assertEqual((exported.config.eos_token_id, exported.config.n_positions), (50256, 1024))

        model = self.open(self.base)
        with torch.no_grad():
            self.assertLess(loss_of(exported, self.training).item(), loss_of(model, self.training).item() - 0.5)
        optimiser = torch.optim.Adam(model.parameters(), lr=1e-4, betas=(0.9, 0.99))
        for _ in range(2):
            optimiser.zero_grad()
            loss_of(model, self.training).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimiser.step()
        self.check_loss("fine-tuned by each", ours, model, 1e-3)

    def test_transformers_opens_a_new_model_in_several_bf16_files(self) -> None:
        new = self.folder / "new"
        shape = ["--architecture", "gpt2", "--vocabulary", 50257, "--positions", 64, "--width", 16, "--heads", 2]
        export = ["--export", new, "--export-type", "bfloat16", "--export-file-bytes", 10_000]
        self.our_loss(*shape, "--steps", 3, "--warm-up", 0, "--learning-rate", 0.05, *export)
        self.assertTrue((new / "model.safetensors.index.json").exists())
        self.check_loss("a new model", self.our_loss("--init-from", new, "--steps", 0), self.open(new), 1e-4)

    def test_the_parts_of_a_zero_3_checkpoint_are_a_model_that_transformers_reads(self) -> None:
        saved, whole = self.folder / "saved", self.folder / "whole"
        shape = ["--vocabulary", 50257, "--width", 8, "--heads", 2]
        self.our_loss(*shape, "--steps", 1, "--zero", 3, "--checkpoint", saved, "--export", whole, workers=3)
        (parts,) = saved.glob("*.parts-*")
        files, index = get_checkpoint_shard_files(str(parts), str(parts / "model.safetensors.index.json"))
        self.assertEqual(len(files), 3)
        tensors = {name: tensor for file in files for name, tensor in load_state_dict(file).items()}
        self.assertEqual(sorted(tensors), sorted(index["all_checkpoint_keys"]))
        for name, tensor in load_state_dict(str(whole / "model.safetensors")).items():
            self.assertTrue(torch.equal(tensors[name], tensor), name)


if __name__ == "__main__":
    unittest.main()
