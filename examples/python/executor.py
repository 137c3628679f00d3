"""Runs Python functions on a pool. Start `pycondor-master` first."""

from math import isqrt

from pycondor.client import PoolExecutor

LIMIT = 100_000


def is_prime(n):
    return all(n % divisor for divisor in range(2, isqrt(n) + 1))


with PoolExecutor(request_memory="100MB") as executor:
    primes = sum(executor.map(is_prime, range(2, LIMIT), chunksize=1000))
    print(primes, "primes below", LIMIT)

    failure = executor.submit(lambda: 1 / 0).exception()
    print("The call raised", type(failure).__name__)
