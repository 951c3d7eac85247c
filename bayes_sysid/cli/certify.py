"""`bayes-sysid certify`."""

from argparse import Namespace
from typing import Any

import bayes_sysid as bs

from ..data.record import Data
from ..errors import DataError
from ..lti.generator import Generator
from .console import Result, with_flags
from .files import own_structure, posterior_path, read_json

NEEDED, OPTIONAL = {"A", "K", "C", "noise_cov"}, {"noise", "estimated"}


def run(args: Namespace, warned: list[str]) -> Result:
    for flag, given, users in (
        ("A generator", args.generator is not None or args.fit_generator, ("spectral", "mixing", "all")),
        ("--noise-std", args.noise_std is not None, ("set", "all")),
        ("--estimate", args.estimate != "posterior", ("sequential", "spectral", "mixing", "all")),
        ("--horizon", args.horizon != 1, ("sequential",)),
        ("--memory", args.memory is not None, ("set",)),
        ("--details", args.details, ("sequential", "spectral", "mixing")),
    ):
        if given and args.method not in users:
            raise ValueError(f"{flag} means nothing to --method {args.method}. Use {' or '.join(users)}.")
    memory = read_memory(args.memory)
    posterior, generator = bs.load(posterior_path(args.posterior), structure=own_structure(args)), None
    if args.generator is not None:
        generator = read_generator(args.generator, posterior.records[0])
    elif args.fit_generator:
        generator = Generator.from_data(posterior.records)
    options = {"estimate": args.estimate, "confidence": args.confidence, "seed": args.seed}
    found: Any
    if args.method == "all":
        found = bs.certify_all(posterior, generator=generator, noise_std=args.noise_std, **options)
    elif args.method == "set":
        found = bs.confidence_set(
            posterior, args.confidence, noise_std=args.noise_std, memory=memory, seed=args.seed
        )
    else:
        found = bs.certify(posterior, args.method, generator=generator, horizon=args.horizon, **options)
    if args.json:
        return Result("", found.to_dict())
    return Result(with_flags(found.breakdown() if args.details else str(found)), {})


def read_memory(words: list[str] | None) -> Any:
    if words is None or words == ["auto"]:
        return words and "auto"
    try:
        size, rate = map(float, words)
        return bs.FadingMemory(size, rate)
    except ValueError:
        raise ValueError(
            "--memory takes a size and a rate below 1, such as 5 0.7, or the word auto."
        ) from None


def read_generator(path: str, record: Data) -> Generator:
    given = read_json(path)
    if not isinstance(given, dict) or not NEEDED <= given.keys() <= NEEDED | OPTIONAL:
        raise DataError(
            f"{path} must hold one object with the keys A, K, C and noise_cov, and optionally noise and "
            "estimated."
        )
    try:
        return Generator(**given, outputs=record.ny, dt=record.dt)
    except ValueError as error:
        raise DataError(f"{path}: {error}".replace("`", "")) from None  # these are keys, not flags
