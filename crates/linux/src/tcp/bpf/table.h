// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What a socket and the manager of its namespace share, and what the socket keeps to itself.
#pragma once

#include "kernel.h"

#define TCP_SLOTS 16384
// An expiry further off is on another clock, such as that of a time namespace.
#define LONGEST_LEASE_NS 1000000000

// The rate is only a ceiling, under which each socket is CUBIC.
#define OWN_WINDOW (~0ULL)

// Of one socket, or from TCP_SLOTS on of a group that is paced together.
// Counters wrap. Bytes leave out the IP header and include all others.
struct slot {
	// The socket's random token: 0 while the slot is free. Only the manager frees it.
	__u32 owner;
	__u32 is_described;
	__u32 is_closed;
	__u32 uid;
	__u32 source[4];
	__u32 destination[4];
	__u32 source_port;
	__u32 destination_port;
	__u32 label;
	__u32 traffic_class;
	__u32 mtu;

	__u32 sent;
	// The part of `sent` that is no longer in flight.
	__u32 settled;
	__u32 lost;
	__u32 marked;
	__u32 timeouts;
	__u32 rtt_us;
	__u32 has_unsent;
	// The part of `sent` that the socket's group has been charged for.
	__u32 paid;
	// A group's: when its virtual link has sent all that its sockets have.
	__u64 free_at;

	// The rest is the manager's. While this is set, it looks only if the bell is rung.
	__u32 is_unwatched;
	// A socket's group, if that has this owner. Otherwise the window and the rate are its own.
	__u32 group;
	__u32 group_owner;
	// A group's sockets, and those of them that have data waiting.
	__u32 members;
	__u32 busy;
	// Until then, a socket that wakes may renew the group's expiry once.
	__u64 warm_until;
	// A group's may be OWN_WINDOW.
	__u64 window;
	// Bytes a second.
	__u64 rate;
	// On the monotonic clock. From then on the window and the rate are void.
	__u64 expires;
};

// Makes the types known to the Rust side.
struct table {
	struct slot slots[2 * TCP_SLOTS];
};
const struct table *table_type;

// Each manager enters its own table and bell under the cookie of its network namespace. The loader
// makes these two maps, or finds those that earlier programs use.
struct {
	__uint(type, BPF_MAP_TYPE_HASH_OF_MAPS);
	__uint(key_size, sizeof(__u64));
	__uint(value_size, sizeof(__u32));
} falcon_slots_v2 SEC(".maps"), falcon_bells_v2 SEC(".maps");

// Lies behind CUBIC's state in the socket's private space.
struct state {
	__u32 token;
	__u32 index;
	// The socket's counters at the last acknowledgment.
	__u32 delivered;
	__u32 lost;
	__u32 snd_una;
	// The packets delivered since the window's reduction began.
	__u32 prr_delivered;
	// In units of about a millisecond.
	__u32 looked_at;
	__u32 guided_since;
	__u32 txhash;
	__u8 ca_state;
	__u8 is_started;
	__u8 is_guided;
	__u8 is_capped : 1;
	__u8 has_begun_pacing : 1;
};

#define CUBIC_WORDS 8
_Static_assert(sizeof(struct state) <= (13 - CUBIC_WORDS) * sizeof(__u64), "no room");

static __always_inline struct state *state_of(struct sock *sk)
{
	return (struct state *)&inet_csk(sk)->icsk_ca_priv[CUBIC_WORDS];
}

static __always_inline __u32 coarse_ms(struct sock *sk)
{
	return tcp_sk(sk)->tcp_clock_cache >> 20;
}

static __always_inline bool is_fresh(struct sock *sk, const struct slot *slot)
{
	return slot->expires - tcp_sk(sk)->tcp_clock_cache <= LONGEST_LEASE_NS;
}
