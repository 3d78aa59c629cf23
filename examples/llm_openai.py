"""A model behind any OpenAI-compatible server, scored on the benchmark task positions-v0."""

import argparse
import os
from concurrent.futures import ThreadPoolExecutor

import openai

from farkle_agents import TextAgent
from farkle_agents.evaluation.benchmark_tasks import score_tasks
from farkle_env import FarkleError


def create_agent(base_url: str, model: str, concurrency: int = 8, max_retries: int = 6) -> TextAgent:
    # OPENAI_API_KEY is not read: that key must not be sent to whichever server `base_url` names.
    api_key = os.environ.get("LLM_API_KEY") or "unused"
    # The client retries rate limits, server errors and timeouts, with exponential backoff or after Retry-After.
    client = openai.OpenAI(base_url=base_url, api_key=api_key, max_retries=max_retries, timeout=120)

    def request_reply(prompt: str) -> str:
        completion = client.chat.completions.create(model=model, messages=[{"role": "user", "content": prompt}])
        return completion.choices[0].message.content or ""

    def generate(prompts: list[str]) -> list[str]:
        with ThreadPoolExecutor(concurrency) as executor:
            return list(executor.map(request_reply, prompts))

    return TextAgent(generate, batch_size=concurrency, name=model)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="LLM_API_KEY holds the key, if the server needs one.")
    parser.add_argument("--base-url", required=True, help="the server's API root, which usually ends in /v1")
    parser.add_argument("--model", required=True, help="the model's name on that server")
    parser.add_argument("--concurrency", type=int, default=8, help="the number of simultaneous requests")
    try:
        agent = create_agent(**vars(parser.parse_args(arguments)))
        print(score_tasks(agent, ["positions-v0"], show_progress=True)["positions-v0"].to_dict())
    except FarkleError as error:
        raise SystemExit(f"error: {error}") from None


if __name__ == "__main__":
    main()
