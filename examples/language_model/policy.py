"""The log-probability that a causal language model gives a response to a prompt."""

from typing import NamedTuple

import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "distilbert/distilgpt2"


class Text(NamedTuple):
    """The tokens of a prompt and of one response to it."""

    prompt: tuple[int, ...]
    response: tuple[int, ...]


def load_policy(name=MODEL, trained_blocks=2):
    """Return a model whose last blocks learn (all of it for 0), and its tokenizer."""
    # Dropout stays off in training, or the policy would differ from itself as reference.
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    if trained_blocks:
        blocks = next(m for m in model.modules() if isinstance(m, torch.nn.ModuleList))
        model.requires_grad_(False)
        blocks[-trained_blocks:].requires_grad_(True)
    return model, AutoTokenizer.from_pretrained(name)


def tokenize(tokenizer, prompt, response, max_tokens=128):
    """Return the last tokens of the prompt, with a new line, and the response's first."""
    # Tokenised apart, so that no token can straddle the two.
    asked, answered = tokenizer(
        [prompt + "\n", response], add_special_tokens=False, verbose=False
    ).input_ids
    start = [] if tokenizer.bos_token_id is None else [tokenizer.bos_token_id]
    # A response that is cut short loses its end mark too, since it does not end there.
    answered = [*answered, tokenizer.eos_token_id][:max_tokens]
    return Text((*start, *asked[-max_tokens:]), tuple(answered))


def log_probabilities(model, texts, batch_size=2):
    """Return each response's log-probability given its prompt, summed over its tokens."""
    # Texts of like length go together, so that little is padding.
    order = torch.tensor([sum(map(len, text)) for text in texts]).argsort()
    sums = [
        _padded_log_probabilities(model, [texts[i] for i in batch])
        for batch in order.split(batch_size)
    ]
    return torch.cat(sums)[order.argsort()]


def _padded_log_probabilities(model, texts):
    rows = [torch.tensor(text.prompt + text.response) for text in texts]
    tokens = pad_sequence(rows, batch_first=True).to(model.device)
    # The masks go by position: a padding token's number may be that of a real token.
    position = torch.arange(tokens.shape[1], device=model.device)
    real = position < tokens.new_tensor([[len(row)] for row in rows])
    scored = real & (position >= tokens.new_tensor([[len(t.prompt)] for t in texts]))
    # The logits at one position are those of the next token. Those inside the shortest
    # prompt are not needed, and the output layer is over half of a small model's work.
    first = min(len(text.prompt) for text in texts)
    logits = model(
        input_ids=tokens[:, :-1],
        attention_mask=real[:, :-1],
        logits_to_keep=tokens.shape[1] - first,
        use_cache=False,
    ).logits
    targets = tokens[:, first:]
    losses = cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none")
    return -(losses.view_as(targets) * scored[:, first:]).sum(1)
