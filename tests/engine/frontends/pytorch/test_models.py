"""Small random configurations of well-known models give PyTorch's results, with no host fallback."""

import pytest
import torch
import transformers as hf

WIDTH = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}


def tokens():
    ids, mask = torch.randint(3, 90, (2, 7)), torch.ones(2, 7, dtype=torch.long)
    mask[1, :2] = 0
    return {"input_ids": ids, "attention_mask": mask}, ids.masked_fill(mask == 0, -100)


def images():
    return {"pixel_values": torch.randn(4, 3, 32, 32)}, torch.randint(2, (4,))


def gpt2():
    config = hf.GPT2Config(vocab_size=96, n_embd=32, n_layer=2, n_head=4, bos_token_id=1, eos_token_id=1)
    return hf.GPT2LMHeadModel(config), *tokens()


def minilm():
    return hf.BertForMaskedLM(hf.BertConfig(vocab_size=96, **WIDTH)), *tokens()


def llama():
    return hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=96, num_key_value_heads=2, **WIDTH)), *tokens()


def t5():
    config = hf.T5Config(
        vocab_size=96, d_model=32, d_kv=8, d_ff=48, num_layers=1, num_heads=4, decoder_start_token_id=0
    )
    inputs, labels = tokens()
    return hf.T5ForConditionalGeneration(config), {**inputs, "decoder_input_ids": inputs["input_ids"]}, labels


def whisper():
    sizes = {"layers": 1, "attention_heads": 4, "ffn_dim": 48}
    config = hf.WhisperConfig(
        vocab_size=96,
        num_mel_bins=8,
        d_model=32,
        max_source_positions=10,
        begin_suppress_tokens=None,
        **{f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()},
        **{f"{name}_token_id": 1 for name in ("pad", "bos", "eos")},
        decoder_start_token_id=2,
    )
    ids = torch.randint(3, 90, (2, 7))
    inputs = {"input_features": torch.randn(2, 8, 20), "decoder_input_ids": ids}
    return hf.WhisperForConditionalGeneration(config), inputs, ids


def vit():
    return hf.ViTForImageClassification(hf.ViTConfig(image_size=32, patch_size=8, **WIDTH)), *images()


def resnet():
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1])
    return hf.ResNetForImageClassification(config), *images()


MODELS = {make.__name__: make for make in (gpt2, minilm, llama, t5, whisper, vit, resnet)}


@pytest.mark.parametrize("name", MODELS)
def test_a_forward_pass_equals_pytorch(as_pytorch, name):
    def program():
        model, inputs, _ = MODELS[name]()
        with torch.inference_mode():
            return model.eval()(**inputs).logits

    trace = as_pytorch(program)
    kernels = [kernel.name for kernel in trace.kernels]
    assert any(("conv" if name == "resnet" else "attention") in kernel for kernel in kernels)
    assert all(kernel.region for kernel in trace.kernels if "matmul" in kernel.name)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-6), (torch.float16, 4e-3), (torch.bfloat16, 3e-2)])
def test_other_dtypes_equal_pytorch(as_pytorch, dtype, tolerance):
    def program():
        model, inputs, _ = llama()
        with torch.no_grad():
            return model.to(dtype).eval()(**inputs).logits

    as_pytorch(program, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", ["gpt2", "llama", "t5", "whisper"])
def test_greedy_generation_gives_the_same_tokens(as_pytorch, name):
    def program():
        model, inputs, _ = MODELS[name]()
        inputs.pop("decoder_input_ids", None)
        return model.eval().generate(**inputs, max_new_tokens=3, do_sample=False, pad_token_id=0)

    as_pytorch(program)


@pytest.mark.parametrize(
    "name", [name if name in ("gpt2", "resnet") else pytest.param(name, marks=pytest.mark.slow) for name in MODELS]
)
def test_five_training_steps_give_the_same_losses(as_pytorch, name):
    def program():
        model, inputs, labels = MODELS[name]()
        optimizer, losses = torch.optim.AdamW(model.train().parameters(), lr=1e-3), []
        for _ in range(5):
            loss = model(**inputs, labels=labels).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        return losses

    as_pytorch(program)


@pytest.mark.parametrize("options", [{"use_cache": False}, {}])
def test_a_llama_too_large_for_the_host_runs_on_the_meta_device(capture, options):
    config = hf.LlamaConfig(num_hidden_layers=1, vocab_size=500_000)  # 8 GiB in bf16
    with capture({"hbm.capacity": "32GiB"}, values=False) as run, torch.no_grad():
        with torch.device("meta"):
            model = hf.LlamaForCausalLM(config).bfloat16()
        ids = torch.randint(100, (1, 16)).to("meta")
        logits = model(ids, attention_mask=torch.ones_like(ids), logits_to_keep=1, **options).logits
    assert logits.shape == (1, 1, 500_000)
    assert not run.trace.host_fallbacks
    assert [kernel.name for kernel in run.trace.kernels].count("attention") == 1
    assert run.trace.peak_bytes > 2 * model.num_parameters()
