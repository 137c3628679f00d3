"""A simulated pool whose machines sleep when they are idle."""

LAN = "10.1.0.0/24"
SLEEPY = {
    "HIBERNATE": 'ifThenElse(time() - EnteredCurrentState > 100, "RAM", "NONE")',
    "HIBERNATE_CHECK_INTERVAL": 30,
}


def classroom(sim, count, *, subnet=LAN, **settings):
    """The manager is on LAN."""
    sim.subnets["manager"] = LAN
    for _ in range(count):
        sim.subnets[f"machine{len(sim.machines) + 1}"] = subnet
        sim.add_machine(**SLEEPY | settings)
    return sim.add_user()


def asleep(sim):
    return [each for each in sim.machines if each.power.state]


def all_fall_asleep(sim):
    sim.run_until(lambda: asleep(sim) == sim.machines, within_s=300)
