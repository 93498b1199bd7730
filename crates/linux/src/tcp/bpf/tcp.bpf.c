// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The congestion control `falcon`: the manager's window and rate while they are fresh, else CUBIC.

#include "group.h"

// Enough for acknowledgments not to be delayed.
#define MIN_WINDOW 4
// Guidance that ends within this many RTTs has not found the path's rate.
#define START_ROUNDS 8
// A time slice or two of the scheduler.
#define STALLS_PER_SEC 100
#define MAX_STALL_BYTES (4 << 20)

static __always_inline void begin_pacing(struct sock *sk)
{
	if (sk->sk_pacing_status == SK_PACING_NONE) {
		sk->sk_pacing_status = SK_PACING_NEEDED;
		state_of(sk)->has_begun_pacing = true;
	}
}

static __always_inline void end_pacing(struct sock *sk)
{
	// An application that has set a rate of its own since still needs the pacing.
	if (state_of(sk)->has_begun_pacing && sk->sk_pacing_status == SK_PACING_NEEDED &&
	    sk->sk_max_pacing_rate == ~0UL)
		sk->sk_pacing_status = SK_PACING_NONE;
	state_of(sk)->has_begun_pacing = false;
}

// `window` is in bytes, and the socket needs two bursts beyond it to keep them coming.
static __always_inline void obey(struct sock *sk, __u64 window, __u32 burst)
{
	struct tcp_sock *tp = tcp_sk(sk);
	struct state *state = state_of(sk);
	__u64 mtu = tp->mss_cache + tp->tcp_header_len;

	if (!state->is_guided)
		state->guided_since = coarse_ms(sk);
	state->is_guided = true;
	begin_pacing(sk);
	window = larger((window + mtu - 1) / mtu + 2ULL * burst, MIN_WINDOW);
	window = smaller(window, tp->snd_cwnd_clamp);
	// After a timeout the socket starts from one packet, whatever the manager has yet to hear.
	if (state->ca_state != TCP_CA_Loss || window < tp->snd_cwnd)
		tp->snd_cwnd = window;
}

// CUBIC goes on from the rate that was last allowed, and not from a window that pacing kept
// unfilled.
static __always_inline void go_alone(struct sock *sk)
{
	struct tcp_sock *tp = tcp_sk(sk);
	struct state *state = state_of(sk);
	__u64 srtt = tp->srtt_us >> SRTT_SHIFT;
	__u64 guided_ms = coarse_ms(sk) - state->guided_since;
	__u64 window = sk->sk_pacing_rate * srtt / MICROS_PER_SEC / (tp->mss_cache ?: 1);

	window = window > TCP_INIT_CWND ? window : TCP_INIT_CWND;
	if (window < tp->snd_cwnd)
		tp->snd_cwnd = window;
	if (state->ca_state <= TCP_CA_Disorder && guided_ms * 1000 > START_ROUNDS * srtt)
		tp->snd_ssthresh = tp->snd_cwnd;
	end_pacing(sk);
	state->is_guided = false;
	cubictcp_init(sk);
	set_ordinary_rate(sk);
}

// Tells the manager the socket's counts, and applies its answer. Gives the packets of the next
// burst, or 0 without an answer.
static __always_inline __u32 consult(struct sock *sk, bool is_sending)
{
	struct tcp_sock *tp = tcp_sk(sk);
	struct slot *slot = report(sk);
	struct slot *group = slot ? group_of(sk, slot) : NULL;
	bool is_capped = slot && group && group->window == OWN_WINDOW;

	if (is_capped) {
		if (state_of(sk)->is_guided)
			go_alone(sk);
		begin_pacing(sk);
		__u32 burst = take_turn(sk, slot, group, is_sending);
		state_of(sk)->is_capped = true;
		return burst;
	}
	if (state_of(sk)->is_capped) {
		state_of(sk)->is_capped = false;
		set_ordinary_rate(sk);
	}
	if (slot && group) {
		__u32 burst = take_turn(sk, slot, group, is_sending);

		obey(sk, group->window, burst_of(group, tp->mss_cache ?: 1, 0));
		return burst;
	}
	if (slot && is_fresh(sk, slot)) {
		__u64 rate = slot->rate * tp->mss_cache / (tp->mss_cache + tp->tcp_header_len);

		set_rate(sk, larger(rate, least_rate(sk)));
		obey(sk, slot->window, 0);
		slot->paid = slot->sent;
		return 1;
	}
	if (state_of(sk)->is_guided)
		go_alone(sk);
	else if (tp->delivered > 1)
		end_pacing(sk);
	return 0;
}

// A hook's arguments come as an array, and the first is always the socket.
static __always_inline struct sock *socket_in(const __u64 *arguments)
{
	return (struct sock *)arguments[0];
}

SEC("struct_ops")
void falcon_init(__u64 *arguments)
{
	struct sock *sk = socket_in(arguments);
	struct state *state = state_of(sk);

	take_acked(sk);
	state->index = 0;
	state->looked_at = coarse_ms(sk) - LOOK_PERIOD_MS;
	state->is_started = true;
	// Linux sends the first ten packets unpaced. Pacing then sets a timer, at which the socket
	// finds its manager's answer without waiting for the first acknowledgment.
	if (find(&falcon_slots_v2, sk) && !tcp_sk(sk)->data_segs_out)
		begin_pacing(sk);
	cubictcp_init(sk);
	set_ordinary_rate(sk);
}

SEC("struct_ops")
void falcon_release(__u64 *arguments)
{
	struct sock *sk = socket_in(arguments);
	struct slot *slot = slot_of(sk);

	if (state_of(sk)->is_guided)
		go_alone(sk);
	end_pacing(sk);
	if (slot) {
		count(sk, slot);
		__sync_lock_test_and_set(&slot->is_closed, 1);
		ring(sk);
	}
	state_of(sk)->index = 0;
	state_of(sk)->is_started = false;
}

SEC("struct_ops")
void falcon_control(__u64 *arguments)
{
	struct sock *sk = socket_in(arguments);
	struct state *state = state_of(sk);
	struct acked acked = take_acked(sk);

	if (!state->is_started)
		return;
	if (state->ca_state == TCP_CA_Loss)
		grow(sk, acked);
	if (consult(sk, false) && !state->is_capped)
		return;
	if (is_reducing(state->ca_state))
		reduce(sk, acked);
	else if (state->ca_state != TCP_CA_Loss)
		grow(sk, acked);
	if (!state->is_capped)
		set_ordinary_rate(sk);
}

// The kernel asks before each transmission, so a new rate need not wait for an acknowledgment.
SEC("struct_ops")
__u32 falcon_tso_segs(__u64 *arguments)
{
	struct sock *sk = socket_in(arguments);

	return consult(sk, true) ?: sock_net(sk)->ipv4.sysctl_tcp_min_tso_segs;
}

SEC("struct_ops")
__u32 falcon_ssthresh(__u64 *arguments)
{
	struct sock *sk = socket_in(arguments);

	state_of(sk)->prr_delivered = 0;
	return cubictcp_recalc_ssthresh(sk);
}

// Path MTU discovery enters the loss state too, to resend what was too long. It keeps nothing to
// undo, and leaves the window as it is. A timeout shuts the window, and has something to undo
// unless a reduction was under way.
static __always_inline bool is_timeout(struct sock *sk, __u8 before)
{
	struct tcp_sock *tp = tcp_sk(sk);

	return tp->undo_marker || (before > TCP_CA_Disorder && tp->snd_cwnd == in_flight(tp) + 1);
}

SEC("struct_ops")
void falcon_state(__u64 *arguments)
{
	struct sock *sk = socket_in(arguments);
	struct tcp_sock *tp = tcp_sk(sk);
	struct state *state = state_of(sk);
	__u8 before = state->ca_state;
	__u8 after = arguments[1];

	state->ca_state = after;
	cubictcp_state(sk, after);
	if (after == TCP_CA_Loss) {
		struct slot *slot = slot_of(sk);

		if (slot && is_timeout(sk, before))
			slot->timeouts++;
	} else if (is_reducing(before) && !is_reducing(after) && !state->is_guided &&
		   (before == TCP_CA_CWR || tp->undo_marker) &&
		   tp->snd_ssthresh < TCP_INFINITE_SSTHRESH) {
		// A reduction that has not been undone ends at its threshold.
		tp->snd_cwnd = tp->snd_ssthresh;
	}
}

SEC("struct_ops")
void falcon_event(__u64 *arguments)
{
	struct sock *sk = socket_in(arguments);
	enum tcp_ca_event event = arguments[1];

	if (event == CA_EVENT_TX_START && !state_of(sk)->is_guided)
		restart_after_idle(sk);
	cubictcp_cwnd_event(sk, event);
}

// Newer kernels have a hook for that one event. The loader keeps one of the two.
SEC("struct_ops")
void falcon_tx_start(__u64 *arguments)
{
	struct sock *sk = socket_in(arguments);

	if (!state_of(sk)->is_guided)
		restart_after_idle(sk);
	cubictcp_cwnd_event_tx_start(sk);
}

SEC("struct_ops")
void falcon_acked(__u64 *arguments)
{
	struct sock *sk = socket_in(arguments);
	const struct ack_sample *sample = (const struct ack_sample *)arguments[1];
	struct slot *slot = slot_of(sk);

	if (slot && sample->rtt_us > 0)
		slot->rtt_us = sample->rtt_us;
	if (!state_of(sk)->is_guided)
		cubictcp_acked(sk, sample);
}

SEC("struct_ops")
__u32 falcon_undo(__u64 *arguments)
{
	return tcp_reno_undo_cwnd(socket_in(arguments));
}

// The send buffer, in windows. While a loss is repaired, it holds a further RTT of data that has
// already arrived. And with no queue on the path, only it can cover for a late application.
SEC("struct_ops")
__u32 falcon_sndbuf(__u64 *arguments)
{
	struct sock *sk = socket_in(arguments);
	__u64 window = (__u64)tcp_sk(sk)->snd_cwnd * tcp_sk(sk)->mss_cache;

	if (!state_of(sk)->is_guided)
		return 2;
	return 3 + smaller(sk->sk_pacing_rate / STALLS_PER_SEC, MAX_STALL_BYTES) / (window ?: 1);
}

// Not restricted, or neither a user's socket nor a namespace's sysctl could choose it.
SEC(".struct_ops.link")
struct tcp_congestion_ops falcon_tcp_v2 = {
    .init = falcon_init,
    .release = falcon_release,
    .ssthresh = falcon_ssthresh,
    .set_state = falcon_state,
    .cwnd_event = falcon_event,
    .cwnd_event_tx_start = falcon_tx_start,
    .pkts_acked = falcon_acked,
    .min_tso_segs = falcon_tso_segs,
    .cong_control = falcon_control,
    .undo_cwnd = falcon_undo,
    .sndbuf_expand = falcon_sndbuf,
    .flags = TCP_CONG_NON_RESTRICTED,
    .name = "falcon",
};

char LICENSE[] SEC("license") = "Dual MIT/GPL";
