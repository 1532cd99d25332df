"""F1 on the paper's split against the bytes that a training device sends and receives.

    python benchmarks/traffic.py A_DeviceMotion_data.zip

It counts the packed messages, secure sum included, but not their HTTP and TLS wrapping.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

from fedwear_server.study.progress import Silent
from fedwear_simulation.hosts.pool import Pool, usual_workers
from fedwear_simulation.simulation import Simulation
from trials import arguments, kept, spread

ROWS = {
    "features-alone": {"model.encoder": "none"},
    "quick": {"recipe": "quick"},
    "default": {},
    "subject-8": {"privacy.epsilon": 8},
}


def measure(chosen, pool):
    with TemporaryDirectory() as folder:
        simulation = Simulation.plan(chosen, Path(folder))
        device, sent, received = simulation.studies[0].design.split.train[0], [], []

        def counting(population):
            link = pool.link(population)

            def carry(request):
                responses = link(request.only([s for s in request.notes if s != device]))
                if device in request.notes:
                    responses += link(own := request.only([device]))
                    received.append(len(own.pack()))
                    sent.append(len(responses[-1].pack()))
                return responses

            return carry

        score = simulation.run(counting, Silent()).metrics.tasks.activity.f1_weighted
    return score, sum(sent) / 1e6, sum(received) / 1e6


def main():
    given = arguments(__doc__, "traffic", ROWS).parse_args()
    with Pool(usual_workers()) as pool:
        for name in given.rows:
            chosen = {"data.source": given.data} | ROWS[name]
            runs = [
                kept(given.out / f"{name}-{seed}.json", measure, chosen | {"seed": seed}, pool)
                for seed in range(given.seeds)
            ]
            scores, sent, received = zip(*runs, strict=True)
            sizes = f"sent {max(sent):.2f} MB", f"received {max(received):.2f} MB"
            print(name, f"f1_weighted {spread(scores)}", *sizes, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
