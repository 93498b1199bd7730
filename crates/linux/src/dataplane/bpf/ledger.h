// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The share that a queue gives each of the senders that it limits. `falcon_proto::share` is the
// twin, and explains it. This is plain C, so that a test can run it on a clock of its own.
#pragma once

#include <linux/types.h>
#include <stdbool.h>

#define DRAIN_DELAYS 3
#define MIN_DELAY_TARGETS 4
#define LEASE_DELAYS 4
#define SLOW_DELAYS 16
#define UNKNOWN_DELAY_BYTES 151400ULL
#define ONE_SENDER (1ULL << 12)
#define MAX_SENDERS 65000
#define MAX_STEP_BACK (1ULL << 20)
#define NANOS_PER_SEC 1000000000ULL
#define MAX_RATE (1ULL << 39)
#define MAX_BYTES (1ULL << 33)
#define MAX_SPAN (1ULL << 31)
#define MAX_SILENCE (1ULL << 33)
#define FRACTION_BITS 23

struct ledger {
	__u64 updated;
	__u64 arrivals;
	__u64 share;
	__u64 in_effect;
	__u64 smoothed_share;
	__u64 arrival_rate;
	__u64 slow_arrival_rate;
	__u64 declared_rate;
	__u64 senders;
	__u64 control_delay;
};

// A queue's state, and the declaration that has come to it.
struct visit {
	__u64 now;
	__u64 arrivals;
	__u64 depth;
	__u64 target;
	__u64 service_rate;
	__u64 recent_rate;
	__u64 sent;
	__u64 interval;
	__u64 control_delay;
	bool is_limited;
	bool joins;
};

// The BPF verifier checks a function that is not static once, instead of along every path to it.
__attribute__((noinline)) __u64 at_most(__u64 value, __u64 limit)
{
	return value < limit ? value : limit;
}

__attribute__((noinline)) __u64 at_least(__u64 value, __u64 limit)
{
	return value > limit ? value : limit;
}

__attribute__((noinline)) __u64 scale(__u64 value, __u64 part, __u64 whole)
{
	return part >= whole ? value : value * ((part << FRACTION_BITS) / whole) >> FRACTION_BITS;
}

static inline __u64 excess(__u64 value, __u64 over)
{
	return at_least(value, over) - over;
}

static inline __u64 blend(__u64 mean, __u64 target, __u64 part, __u64 whole)
{
	return mean - scale(mean, part, whole) + scale(target, part, whole);
}

static inline __u64 per_second(__u64 bytes, __u64 span)
{
	return at_most(at_most(bytes, MAX_BYTES) * NANOS_PER_SEC / at_least(span, 1), MAX_RATE);
}

static inline __u64 smooth(__u64 rate, __u64 bytes, __u64 elapsed, __u64 span)
{
	__u64 kept = rate - scale(rate, elapsed, span);

	return at_most(kept + per_second(bytes, at_least(elapsed, span)), MAX_RATE);
}

static inline __u64 delay_of(const struct ledger *ledger, const struct visit *visit)
{
	__u64 bytes =
	    ledger->control_delay ? MIN_DELAY_TARGETS * visit->target : UNKNOWN_DELAY_BYTES;
	__u64 least = at_most(bytes * NANOS_PER_SEC / visit->service_rate, MAX_SPAN);

	return at_least(at_least(ledger->control_delay, least), 1);
}

__attribute__((noinline)) int advance_ledger(struct ledger *ledger, const struct visit *visit)
{
	if (!ledger || !visit)
		return 0;
	__u64 delay = delay_of(ledger, visit);
	__u64 elapsed = excess(visit->now, ledger->updated);
	if (!ledger->updated || elapsed > MAX_SILENCE ||
	    visit->arrivals + MAX_STEP_BACK < ledger->arrivals) {
		*ledger = (struct ledger){.updated = visit->now,
					  .arrivals = visit->arrivals,
					  .arrival_rate = visit->recent_rate};
		return 0;
	}
	__u64 arrived = excess(visit->arrivals, ledger->arrivals);
	__u64 span = delay / 2;
	__u64 slow = SLOW_DELAYS * delay;
	ledger->updated += elapsed;
	ledger->arrivals += arrived;
	ledger->in_effect = blend(ledger->in_effect, ledger->share, elapsed, delay);
	ledger->smoothed_share = blend(ledger->smoothed_share, ledger->in_effect, elapsed, span);
	ledger->arrival_rate = smooth(ledger->arrival_rate, arrived, elapsed, span);
	ledger->slow_arrival_rate = smooth(ledger->slow_arrival_rate, arrived, elapsed, slow);
	ledger->declared_rate = smooth(ledger->declared_rate, visit->sent, elapsed, slow);
	ledger->senders -= scale(ledger->senders, elapsed, LEASE_DELAYS * delay);
	if (elapsed > slow) {
		ledger->in_effect = 0;
		ledger->smoothed_share = 0;
		ledger->arrival_rate = visit->recent_rate;
		ledger->control_delay = 0;
	}
	return 0;
}

__attribute__((noinline)) int count_sender(struct ledger *ledger, const struct visit *visit)
{
	if (!ledger || !visit)
		return 0;
	bool is_alone = ledger->senders < ONE_SENDER / 4;
	if (visit->control_delay) {
		bool is_first = is_alone || !ledger->control_delay;
		__u64 weight = is_first ? ONE_SENDER : at_least(ledger->senders, ONE_SENDER);

		ledger->control_delay =
		    blend(ledger->control_delay, visit->control_delay, ONE_SENDER, weight);
	}
	__u64 renewed = scale(ONE_SENDER, visit->interval, LEASE_DELAYS * delay_of(ledger, visit));
	__u64 senders =
	    is_alone ? ONE_SENDER : ledger->senders + (visit->joins ? ONE_SENDER : renewed);
	ledger->senders = at_most(senders, MAX_SENDERS * ONE_SENDER);
	if (is_alone || (visit->joins && visit->interval)) {
		__u64 rate = visit->interval ? per_second(visit->sent, visit->interval) : 0;

		rate = at_most(rate, visit->service_rate);
		ledger->in_effect = blend(ledger->in_effect, rate, ONE_SENDER, ledger->senders);
		ledger->smoothed_share =
		    blend(ledger->smoothed_share, rate, ONE_SENDER, ledger->senders);
	}
	return 0;
}

__attribute__((noinline)) int set_share(struct ledger *ledger, const struct visit *visit)
{
	if (!ledger || !visit)
		return 0;
	__u64 drain_time = DRAIN_DELAYS * delay_of(ledger, visit);
	__u64 served =
	    at_least(visit->service_rate, visit->depth < visit->target ? ledger->arrival_rate : 0);
	__u64 supply = served + per_second(visit->target, drain_time);
	__u64 demand = ledger->arrival_rate + per_second(visit->depth, drain_time);
	__u64 senders = ledger->senders;
	if (ledger->smoothed_share)
		senders =
		    at_most(senders, ledger->arrival_rate * ONE_SENDER / ledger->smoothed_share);
	senders = at_least(senders, ONE_SENDER);
	__u64 share = excess(ledger->smoothed_share + supply * ONE_SENDER / senders,
			     demand * ONE_SENDER / senders);
	ledger->share = at_most(share, visit->service_rate + visit->service_rate / 8);
	return 0;
}

// The service rate is not zero. Leaves the share in `ledger`, and gives the load's word.
static inline __u32 serve(struct ledger *ledger, struct visit *visit)
{
	visit->service_rate = at_most(visit->service_rate, MAX_RATE);
	visit->recent_rate = at_most(visit->recent_rate, MAX_RATE);
	visit->interval = at_most(visit->interval, MAX_SPAN);
	visit->control_delay = at_most(visit->control_delay, MAX_SPAN);
	advance_ledger(ledger, visit);
	if (visit->is_limited)
		count_sender(ledger, visit);
	set_share(ledger, visit);
	__u64 undeclared = excess(ledger->slow_arrival_rate, ledger->declared_rate);
	return (ledger->senders + ONE_SENDER / 2) / ONE_SENDER << 16 |
	       at_most(1000 * undeclared / visit->service_rate, 1000);
}
