"""Fine-tune a Hugging Face speech model on one recording, with semiparse's CTC loss in place of its own."""

import wave
from pathlib import Path

import numpy as np
import torch
import typer
from transformers import AutoModelForCTC, AutoProcessor, set_seed

from semiparse.nn.functional import ctc_loss  # It was: from torch.nn.functional import ctc_loss

RECORDING = Path(__file__).parents[1] / "notebooks" / "telescope.wav"
TRANSCRIPT = "SHE SAW THE MAN WITH THE LITTLE TELESCOPE"


def main(encoder: str = "facebook/wav2vec2-base-960h", steps: int = 5, learning_rate: float = 1e-5) -> None:
    set_seed(0)
    processor = AutoProcessor.from_pretrained(encoder)
    model = AutoModelForCTC.from_pretrained(encoder, ctc_loss_reduction="mean")
    with wave.open(str(RECORDING)) as file:
        rate, audio = file.getframerate(), np.frombuffer(file.readframes(file.getnframes()), "<i2") / 2**15
    samples = processor(audio=audio, sampling_rate=rate, return_tensors="pt").input_values
    targets = processor.tokenizer([TRANSCRIPT], return_tensors="pt").input_ids

    optimizer = torch.optim.Adam(model.parameters(), learning_rate)
    for step in range(steps):
        output = model(samples, labels=targets)  # The labels are passed only to compare the two losses.
        log_probs = output.logits.log_softmax(-1).transpose(0, 1)  # (frames, batch, classes)
        lengths = [len(log_probs)], [targets.shape[1]]
        loss = ctc_loss(log_probs, targets, *lengths, blank=model.config.pad_token_id)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step}: loss {loss.item():.5f}, and the model's own {output.loss.item():.5f}")

    print(processor.batch_decode(model(samples).logits.argmax(-1))[0])


if __name__ == "__main__":
    typer.run(main)
