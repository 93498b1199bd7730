// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Paces the sockets of a macroflow together, so that its rate goes to whichever has data now.
//
// They share a virtual link of that rate. Each burst that one sends joins that link's queue, and
// the socket then waits until the burst is through. So n busy sockets get an nth each, and idle
// ones hold nothing.
#pragma once

#include "cubic.h"
#include "report.h"

#define NANOS_PER_SEC 1000000000ULL
// A packet's gap cannot be shortened once it has begun.
#define LONGEST_WAIT_NS NANOS_PER_SEC
// How long a group that its manager has left idle is guided once it wakes, until that looks again.
#define WAKING_NS 100000000
// Linux sizes a TSO packet by the rate over this, about a millisecond's worth.
#define PACING_SHIFT 10
#define MAX_BURST 65536

static __always_inline __u64 smaller(__u64 one, __u64 other)
{
	return one < other ? one : other;
}

static __always_inline __u64 larger(__u64 one, __u64 other)
{
	return one > other ? one : other;
}

// The socket's group, while its manager guides that.
static __always_inline struct slot *group_of(struct sock *sk, const struct slot *slot)
{
	void *table = find(&falcon_slots_v2, sk);
	__u32 index = slot->group;
	struct slot *group = table && index ? bpf_map_lookup_elem(table, &index) : NULL;
	__u64 now = tcp_sk(sk)->tcp_clock_cache;

	if (!group || group->owner != slot->group_owner)
		return NULL;
	if (group->warm_until > now && tcp_sk(sk)->write_seq != tcp_sk(sk)->snd_nxt) {
		group->warm_until = 0;
		group->expires = now + WAKING_NS;
	}
	return is_fresh(sk, group) ? group : NULL;
}

// The packets of one burst: a millisecond's worth, and `more` bytes.
static __always_inline __u32 burst_of(const struct slot *group, __u64 mtu, __u64 more)
{
	__u64 bytes = (group->rate >> PACING_SHIFT) / (group->busy ?: 1) + more;

	return larger(smaller(bytes, MAX_BURST) / mtu, 1);
}

// On a short path Linux adds this to each burst, as far as the window lets it.
static __always_inline __u32 short_path_bonus(struct sock *sk)
{
	__u32 halvings = tcp_sk(sk)->rtt_min.s[0].v >> sock_net(sk)->ipv4.sysctl_tcp_tso_rtt_log;

	return halvings < 32 ? sk->sk_gso_max_size >> halvings : 0;
}

// Puts on the virtual link what the socket has sent beyond what it has paid for, and the `planned`
// bytes that it is about to send. Gives the time until that link is free.
static __always_inline __u64 pay(struct sock *sk, struct slot *slot, struct slot *group, __u64 rate,
				 __u32 planned)
{
	__u64 now = tcp_sk(sk)->tcp_clock_cache;
	__s32 owed = (__s32)(slot->sent - slot->paid);
	__u64 before = group->free_at;
	__u64 after = before;
	bool was_paced = state_of(sk)->is_guided || state_of(sk)->is_capped;

	// What it sent before it joined the group was not paced by it.
	if (was_paced && owed > 0)
		after += smaller(owed, MAX_BURST) * NANOS_PER_SEC / rate;
	else if (was_paced)
		after -= smaller(smaller(-(__s64)owed, MAX_BURST) * NANOS_PER_SEC / rate, after);
	after = smaller(larger(after, now) + planned * NANOS_PER_SEC / rate, now + LONGEST_WAIT_NS);
	slot->paid = slot->sent + planned;
	__sync_fetch_and_add(&group->free_at, after - before);
	return after - now;
}

// Sets the socket's rate, and gives the packets of its next burst.
static __always_inline __u32 take_turn(struct sock *sk, struct slot *slot, struct slot *group,
				       bool is_sending)
{
	struct tcp_sock *tp = tcp_sk(sk);
	__u64 mtu = tp->mss_cache + tp->tcp_header_len;
	__u64 rate = larger(group->rate, least_rate(sk));
	__u32 unsent = (tp->write_seq - tp->snd_nxt + tp->mss_cache - 1) / (tp->mss_cache ?: 1);
	__u32 room = larger(tp->snd_cwnd, in_flight(tp)) - in_flight(tp);
	__u32 burst = smaller(burst_of(group, mtu, short_path_bonus(sk)), tp->snd_cwnd);
	bool is_due = is_sending && tp->tcp_wstamp_ns <= tp->tcp_clock_cache;
	// After a pause it starts as any TCP does, unless others are using the rate.
	bool restarts =
	    !tp->packets_out && group->free_at <= tp->tcp_clock_cache &&
	    tp->tcp_clock_cache - tp->tcp_wstamp_ns > 1000ULL * (tp->srtt_us >> SRTT_SHIFT);

	if (restarts)
		burst = larger(burst, TCP_INIT_CWND);
	__u64 planned = is_due ? smaller(smaller(burst, unsent), room) * mtu : 0;
	__u64 wait = pay(sk, slot, group, rate, planned);
	if (restarts)
		rate *= 2;
	else if (group->members > 1)
		rate = smaller(rate, burst * mtu * NANOS_PER_SEC / (wait ?: 1));
	set_rate(sk, rate * tp->mss_cache / mtu);
	return burst;
}
