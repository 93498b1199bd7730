// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The kernel's own CUBIC, with what the kernel does around it. It leaves that to any congestion
// control that sets its own pacing rate.
#pragma once

#include "table.h"

#define MICROS_PER_SEC 1000000ULL
#define LONGEST_GAP_US 100000
// The kernel keeps the smoothed RTT in eighths of a microsecond.
#define SRTT_SHIFT 3

// What one acknowledgment has brought, in packets.
struct acked {
	__u32 delivered;
	__u32 lost;
	bool has_advanced;
};

// From the socket's counters, since the hook's arguments vary with the kernel.
static __always_inline struct acked take_acked(struct sock *sk)
{
	struct tcp_sock *tp = tcp_sk(sk);
	struct state *state = state_of(sk);
	struct acked acked = {
	    .delivered = tp->delivered - state->delivered,
	    .lost = tp->lost - state->lost,
	    .has_advanced = tp->snd_una != state->snd_una,
	};

	state->delivered = tp->delivered;
	state->lost = tp->lost;
	state->snd_una = tp->snd_una;
	state->prr_delivered += acked.delivered;
	return acked;
}

static __always_inline bool is_reducing(__u8 ca_state)
{
	return ca_state == TCP_CA_CWR || ca_state == TCP_CA_Recovery;
}

// Proportional rate reduction (RFC 6937), with the slow-start bound only while nothing more is
// lost.
static __always_inline void reduce(struct sock *sk, struct acked acked)
{
	struct tcp_sock *tp = tcp_sk(sk);
	__s64 pipe = in_flight(tp);
	__s64 room = (__s64)tp->snd_ssthresh - pipe;
	__s64 sent = tp->prr_out;
	__u64 delivered = state_of(sk)->prr_delivered;
	__u64 before = tp->prior_cwnd;
	__s64 allowed = (__s64)delivered - sent;

	if (!acked.delivered || !before)
		return;
	if (room < 0) {
		allowed = (__s64)((delivered * tp->snd_ssthresh + before - 1) / before) - sent;
	} else {
		allowed = allowed > acked.delivered ? allowed : acked.delivered;
		allowed += acked.has_advanced && !acked.lost;
		allowed = allowed < room ? allowed : room;
	}
	// The first retransmission always leaves.
	if (allowed <= 0)
		allowed = !sent;
	tp->snd_cwnd = pipe + allowed ?: 1;
}

static __always_inline void grow(struct sock *sk, struct acked acked)
{
	struct tcp_sock *tp = tcp_sk(sk);
	bool reorders = (int)tp->reordering > sock_net(sk)->ipv4.sysctl_tcp_reordering;

	if (acked.has_advanced || (reorders && acked.delivered))
		cubictcp_cong_avoid(sk, tp->snd_una, acked.delivered);
}

// In bytes of payload a second, within what the application allows.
static __always_inline void set_rate(struct sock *sk, __u64 rate)
{
	sk->sk_pacing_rate = rate < sk->sk_max_pacing_rate ? rate : sk->sk_max_pacing_rate;
}

// A packet's gap cannot be shortened once it has begun, so none is longer than 100 ms or an RTT.
static __always_inline __u64 least_rate(struct sock *sk)
{
	__u64 srtt = tcp_sk(sk)->srtt_us >> SRTT_SHIFT;

	return tcp_sk(sk)->mss_cache * MICROS_PER_SEC /
		       (srtt > LONGEST_GAP_US ? srtt : LONGEST_GAP_US)
		   ?: 1;
}

// It sizes TSO packets, and paces only under the fq qdisc.
static __always_inline void set_ordinary_rate(struct sock *sk)
{
	struct tcp_sock *tp = tcp_sk(sk);
	__u64 packets = tp->snd_cwnd > tp->packets_out ? tp->snd_cwnd : tp->packets_out;
	__u64 percent = sock_net(sk)->ipv4.sysctl_tcp_pacing_ca_ratio;

	if (tp->snd_cwnd < tp->snd_ssthresh / 2)
		percent = sock_net(sk)->ipv4.sysctl_tcp_pacing_ss_ratio;
	set_rate(sk, packets * tp->mss_cache * percent * ((MICROS_PER_SEC / 100) << SRTT_SHIFT) /
			 (tp->srtt_us ?: 1));
}

// RFC 2861: the window halves for each timeout that has passed in silence.
static __always_inline void restart_after_idle(struct sock *sk)
{
	struct tcp_sock *tp = tcp_sk(sk);
	__u32 idle = (__u32)bpf_jiffies64() - tp->lsndtime;
	__u32 timeout = inet_csk(sk)->icsk_rto;
	__u32 window = tp->snd_cwnd;
	__u32 remembered = window / 2 + window / 4;

	if (!sock_net(sk)->ipv4.sysctl_tcp_slow_start_after_idle || tp->packets_out || !timeout ||
	    (__s32)idle <= (__s32)timeout || window <= TCP_INIT_CWND)
		return;
	if (tp->snd_ssthresh < remembered)
		tp->snd_ssthresh = remembered;
	window = idle / timeout < 32 ? window >> (idle / timeout) : 0;
	tp->snd_cwnd = window > TCP_INIT_CWND ? window : TCP_INIT_CWND;
}
