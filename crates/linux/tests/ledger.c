// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Runs the data plane's ledger on visits from standard input, for `ledger.rs`.

#include <stdio.h>

#include "../src/dataplane/bpf/ledger.h"

int main(void)
{
	struct ledger ledger = {};
	struct visit visit;
	int is_limited, joins;

	while (scanf("%llu %llu %llu %llu %llu %llu %llu %llu %llu %d %d", &visit.now,
		     &visit.arrivals, &visit.depth, &visit.target, &visit.service_rate,
		     &visit.recent_rate, &visit.sent, &visit.interval, &visit.control_delay,
		     &is_limited, &joins) == 11) {
		visit.is_limited = is_limited;
		visit.joins = joins;
		__u32 load = serve(&ledger, &visit);
		printf("%llu %u %u\n", load >> 16 ? 8 * ledger.share : 0, load >> 16,
		       load & 0xffff);
	}
	return 0;
}
