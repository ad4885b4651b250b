"""Federated training with simulated clients."""

from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_limits

from chatcore.arrays import Ints
from chatcore.execution.cores import CORE_COUNT
from chatcore.progress import create_progress_bar
from federated.privacy.clipping import ClippedSum
from federated.privacy.randomness import SecureRandom
from federated.simulation.population import Population
from federated.simulation.server import Server


def simulate_rounds(
    server: Server, population: Population, rng: SecureRandom, engine: str | None = None
) -> list[Ints]:
    """Run the server's remaining rounds.

    Return each round's client indices, which must not be published.
    """
    if engine == "ray":
        from federated.simulation.ray_engine import simulate_on_ray

        return simulate_on_ray(server, population, rng)

    def train_cohort(clients: Ints, cohort_rng: SecureRandom) -> ClippedSum:
        state = server.state
        return population.compute_clipped_sum(
            state.weights, clients, server.mechanism, state.bound, cohort_rng
        )

    history = []
    with ThreadPoolExecutor(CORE_COUNT) as pool, threadpool_limits(1):
        for _ in create_progress_bar(
            "Training", range(server.state.round, server.mechanism.rounds), unit="rounds"
        ):
            history.append(server.sample_clients(rng))
            cohorts = list(population.split_cohorts(history[-1]))
            server.run_round_with_sums(pool.map(train_cohort, cohorts, [rng.spawn() for _ in cohorts]), rng)
    return history
