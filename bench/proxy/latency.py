"""How long a small request takes, alone and beside downloads through the same worker."""

from .figures import Table
from .load import Downloads, wrk
from .stand import Stand


def latency(stand: Stand, table: Table) -> None:
    for title, count in (("alone", 0), ("beside 4 downloads", 4)):
        p50 = table.less(f"p50, {title}", "µs")
        p99 = table.less(f"p99, {title}", "µs")
        for proxy in stand.turns(5, contenders=stand.contenders):
            with Downloads(stand.client, proxy, count):
                done = wrk(stand, proxy.url(), 1)
            p50.add(proxy.name, done.p50)
            p99.add(proxy.name, done.p99)
