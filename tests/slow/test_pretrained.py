"""Pretrained models through `transformers` give PyTorch's results, with no host fallback."""

import pytest
import torch
import transformers as hf

pytestmark = pytest.mark.slow

TEXT = ["A simulator can stop the clock, and", "The queue waits for a signal that never"]
#: The largest error, as a share of the largest of PyTorch's own values.
TOLERANCE = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 6e-2}


def text(name):
    tokenizer = hf.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return dict(tokenizer(TEXT, return_tensors="pt", padding=True))


def image(_):
    return {"pixel_values": torch.randn(1, 3, 224, 224)}


def sound(_):
    return {"input_features": torch.randn(1, 80, 3000).cumsum(-1) / 100}


MODELS = {
    "openai-community/gpt2": (hf.AutoModelForCausalLM, text),
    "sentence-transformers/all-MiniLM-L6-v2": (hf.AutoModel, text),
    "microsoft/resnet-50": (hf.AutoModelForImageClassification, image),
    "google/vit-base-patch16-224": (hf.AutoModelForImageClassification, image),
    "google-t5/t5-small": (hf.AutoModelForSeq2SeqLM, text),
    "openai/whisper-tiny": (hf.AutoModelForSpeechSeq2Seq, sound),
    "HuggingFaceTB/SmolLM2-135M-Instruct": (hf.AutoModelForCausalLM, text),
}
CASES = [(name, torch.float32) for name in MODELS]
CASES += [
    ("HuggingFaceTB/SmolLM2-135M-Instruct", torch.bfloat16),
    ("sentence-transformers/all-MiniLM-L6-v2", torch.half),
]


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_outputs_and_greedy_tokens_equal_pytorchs(capture, name, dtype):
    kind, make = MODELS[name]
    torch.manual_seed(0)
    inputs = make(name)

    def program():
        model, more = kind.from_pretrained(name, dtype=dtype).eval(), {}
        if model.config.is_encoder_decoder:
            more["decoder_input_ids"] = torch.tensor([[0, 5, 7]] * len(next(iter(inputs.values()))))
        with torch.no_grad():
            output = model(**inputs, **more)[0].float()
        generates = model.can_generate() and dtype is torch.float32
        return output, model.generate(**inputs, max_new_tokens=8, do_sample=False).tolist() if generates else None

    expected, expected_tokens = program()
    with capture() as run:
        found, tokens = program()
    error = ((found - expected).abs().max() / expected.abs().max()).item()
    assert error <= TOLERANCE[dtype]
    assert tokens == expected_tokens
    assert not run.trace.host_fallbacks
    assert run.trace.kernels[0].region, "loading the model launched a kernel"


def test_five_steps_of_fine_tuning_give_the_same_losses(capture):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    inputs = text(name)

    def program():
        torch.manual_seed(0)
        model = hf.AutoModelForSequenceClassification.from_pretrained(name).train()
        optimizer, losses = torch.optim.AdamW(model.parameters(), lr=1e-4), []
        for _ in range(5):
            loss = model(**inputs, labels=torch.tensor([0, 1])).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        return losses

    with capture() as run:
        found = program()
    assert found == pytest.approx(program(), rel=1e-4)
    assert not run.trace.host_fallbacks
