// SPDX-License-Identifier: MIT OR GPL-2.0-only
// How a socket makes itself known to its manager.
#pragma once

#include "table.h"

#include <bpf/bpf_endian.h>

// Of a table that is three quarters full, they miss a free slot once in a hundred.
#define TRIES 16
// How often a socket without a slot tries again, and one with a slot reads its options again.
#define LOOK_PERIOD_MS 100

#define LABEL_MASK 0xfffff
#define LABEL_STATELESS 0x80000
#define AUTO_LABELS_OFF 0
#define AUTO_LABELS_FORCED 3

static __always_inline void *find(void *outer, struct sock *sk)
{
	__u64 cookie = sock_net(sk)->net_cookie;

	return bpf_map_lookup_elem(outer, &cookie);
}

// Asks the manager to look at the socket's slot.
static __always_inline void ring(struct sock *sk)
{
	void *bell = find(&falcon_bells_v2, sk);
	__u32 index = state_of(sk)->index;

	if (bell)
		bpf_ringbuf_output(bell, &index, sizeof(index), 0);
}

// None in the table of a new manager, which the token tells.
static __always_inline struct slot *slot_in(void *table, struct sock *sk)
{
	__u32 index = state_of(sk)->index;
	struct slot *slot = table && index ? bpf_map_lookup_elem(table, &index) : NULL;

	return slot && slot->owner == state_of(sk)->token ? slot : NULL;
}

static __always_inline struct slot *slot_of(struct sock *sk)
{
	return slot_in(find(&falcon_slots_v2, sk), sk);
}

// Slot 0 is the manager's own.
static __always_inline struct slot *claim(void *table, struct sock *sk)
{
	__u32 token = bpf_get_prandom_u32() | 1;

	for (int try = 0; try < TRIES; try++) {
		__u32 index = 1 + bpf_get_prandom_u32() % (TCP_SLOTS - 1);
		struct slot *slot = bpf_map_lookup_elem(table, &index);

		if (slot && __sync_val_compare_and_swap(&slot->owner, 0, token) == 0) {
			state_of(sk)->token = token;
			state_of(sk)->index = index;
			return slot;
		}
	}
	return NULL;
}

static __always_inline int option(struct sock *sk, int level, int name)
{
	int value = 0;

	return bpf_getsockopt(sk, level, name, &value, sizeof(value)) ? 0 : value;
}

// The label that the kernel gives the socket's packets: the application's, or one made of its hash.
static __always_inline __u32 flow_label(struct sock *sk)
{
	__u32 label = bpf_ntohl(((struct inet_sock *)sk)->pinet6->flow_label) & LABEL_MASK;
	__u8 automatic = sock_net(sk)->ipv6.sysctl.auto_flowlabels;
	__u32 hash = sk->sk_txhash;

	if (label || automatic == AUTO_LABELS_OFF ||
	    (automatic != AUTO_LABELS_FORCED && !option(sk, SOL_IPV6, IPV6_AUTOFLOWLABEL)))
		return label;
	label = bpf_ntohl(hash << 16 | hash >> 16) & LABEL_MASK;
	return sock_net(sk)->ipv6.sysctl.flowlabel_state_ranges ? label | LABEL_STATELESS : label;
}

static __always_inline void describe(struct sock *sk, struct slot *slot)
{
	struct sock_common *common = &sk->__sk_common;

	if (common->skc_family == AF_INET) {
		slot->source[2] = bpf_htonl(0xffff);
		slot->source[3] = common->skc_rcv_saddr;
		slot->destination[2] = bpf_htonl(0xffff);
		slot->destination[3] = common->skc_daddr;
	} else {
		const __be32 *source = common->skc_v6_rcv_saddr.in6_u.u6_addr32;
		const __be32 *destination = common->skc_v6_daddr.in6_u.u6_addr32;

#pragma unroll
		for (int word = 0; word < 4; word++) {
			slot->source[word] = source[word];
			slot->destination[word] = destination[word];
		}
	}
	if (!slot->destination[0] && slot->destination[2] == bpf_htonl(0xffff)) {
		slot->traffic_class = option(sk, SOL_IP, IP_TOS);
	} else {
		slot->traffic_class = option(sk, SOL_IPV6, IPV6_TCLASS);
		slot->label = flow_label(sk);
	}
	slot->source_port = common->skc_num;
	slot->destination_port = bpf_ntohs(common->skc_dport);
	slot->uid = sk->sk_uid.val;
	state_of(sk)->txhash = sk->sk_txhash;
}

static __always_inline void count(struct sock *sk, struct slot *slot)
{
	struct tcp_sock *tp = tcp_sk(sk);
	__u32 mtu = tp->mss_cache + tp->tcp_header_len;
	__u32 sent = (__u32)tp->bytes_sent + tp->data_segs_out * tp->tcp_header_len;
	__u32 settled = sent - in_flight(tp) * mtu;

	slot->mtu = mtu;
	slot->sent = sent;
	slot->has_unsent = tp->write_seq != tp->snd_nxt;
	slot->marked = tp->delivered_ce;
	// A short packet in flight counts as a whole one, which must not take the total back.
	if (!slot->is_described || (__s32)(settled - slot->settled) > 0)
		slot->settled = settled;
	slot->lost = tp->lost;
}

// Brings the socket's slot up to date, and gives it. There is none without a manager.
static __noinline struct slot *report(struct sock *sk)
{
	struct state *state = state_of(sk);
	void *table = state->is_started ? find(&falcon_slots_v2, sk) : NULL;
	struct slot *slot = slot_in(table, sk);
	bool is_due = coarse_ms(sk) - state->looked_at >= LOOK_PERIOD_MS;

	if (!table)
		return NULL;
	if (is_due) {
		state->looked_at = coarse_ms(sk);
		slot = slot ?: claim(table, sk);
	}
	if (!slot)
		return NULL;
	if (is_due || state->txhash != sk->sk_txhash)
		describe(sk, slot);
	count(sk, slot);
	if (!slot->is_described || slot->is_unwatched) {
		// The exchange orders this after all that the manager is about to read.
		__sync_lock_test_and_set(&slot->is_described, 1);
		slot->is_unwatched = 0;
		ring(sk);
	}
	return slot;
}
