"""A local language model, through transformers, scored on the benchmark task positions-v0."""

import argparse
import copy
import itertools

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from farkle_agents import TextAgent
from farkle_agents.evaluation.benchmark_tasks import score_tasks

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REPLY_PREFIX = "move #"  # the reply is started for the model, which generates only the number
MAX_NEW_TOKENS = 2


def create_agent(model_name: str = DEFAULT_MODEL, retries: int = 1) -> TextAgent:
    tokenizer, model = AutoTokenizer.from_pretrained(model_name), AutoModelForCausalLM.from_pretrained(model_name)

    def encode_prompt(prompt: str) -> list[int]:
        messages = [{"role": "user", "content": prompt}, {"role": "assistant", "content": REPLY_PREFIX}]
        return tokenizer.apply_chat_template(messages, continue_final_message=True)["input_ids"]

    @torch.inference_mode()
    def generate(prompts: list[str]) -> list[str]:
        # Every prompt starts with the rules, whose keys and values are computed once per batch.
        sequences = [encode_prompt(prompt) for prompt in prompts]
        columns = zip(*(sequence[:-1] for sequence in sequences), strict=False)
        prefix = [column[0] for column in itertools.takewhile(lambda column: len(set(column)) == 1, columns)]
        prefix_cache = model(torch.tensor([prefix]), logits_to_keep=1).cache
        replies = []
        for sequence in sequences:
            input_ids = torch.tensor([sequence])
            output = model.generate(
                input_ids,
                attention_mask=torch.ones_like(input_ids),
                cache=copy.deepcopy(prefix_cache),
                max_new_tokens=MAX_NEW_TOKENS,
                do_sample=False,
            )
            replies.append(REPLY_PREFIX + tokenizer.decode(output[0, len(sequence) :], skip_special_tokens=True))
        return replies

    return TextAgent(generate, retries=retries, batch_size=50, name=model_name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a Hugging Face model id, or a local directory")
    agent = create_agent(parser.parse_args().model)
    print(score_tasks(agent, ["positions-v0"], show_progress=True)["positions-v0"].to_dict())
