/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * The Congestion Manager of RFC 3124. Build with `pkg-config --cflags --libs falcon-cm`.
 *
 * The manager is embedded in the process until a stream asks for "falcon". From then on all streams
 * use the host's daemon whenever it runs. cm_connect() or the FALCON_MANAGER environment variable
 * name a daemon from the start, and FALCON_MANAGER=none keeps the manager embedded.
 *
 * Every call is thread-safe. A child of fork() starts without streams, and needs its own cm_fd().
 *
 * A call that fails returns -1, changes nothing, and leaves its cause in cm_errno() and cm_error().
 * Byte counts leave out the IP header and include all others.
 */
#ifndef FALCON_CM_H
#define FALCON_CM_H

#include <stdint.h>
#include <sys/socket.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Rises with each addition. Nothing changes or goes while the library is libfalcon_cm.so.0. */
#define CM_ABI_VERSION 1

/* The values of cm_errno. */
enum {
	CM_EINVAL = 1,	      /* an argument is NULL or outside its range */
	CM_ENOSTREAM = 2,     /* this process has no such open stream */
	CM_ENOMACROFLOW = 3,  /* there is no such macroflow that the stream may join */
	CM_ENOCONTROLLER = 4, /* the manager has no such controller */
	CM_ELIMIT = 5,	      /* too many streams, macroflows or waiting requests */
	CM_EREFUSED = 6,      /* the manager would not do it, as for an isolated stream */
	CM_EUNREACHABLE = 7,  /* the daemon cannot be used */
	CM_ESYSTEM = 8,	      /* a system call failed */
	CM_EDEADLOCK = 9,     /* see cm_close */
	CM_EBUG = 10,	      /* a fault of the library's own */
};

/* The bits of cm_update's lossmode. */
#define CM_NO_FEEDBACK 1
#define CM_LOSS_FEEDBACK 2
#define CM_EXPLICIT_CONGESTION 4
#define CM_NO_CONGESTION 8

/* Zero it first: every field but `destination` has a default. */
struct cm_stream_info {
	const struct sockaddr *source;	    /* may be NULL; it does not affect grouping */
	const struct sockaddr *destination; /* a sockaddr_in or sockaddr_in6 */
	int32_t protocol;		    /* such as IPPROTO_UDP; it does not affect grouping */
	uint32_t dscp;			    /* 0 to 63 */
	uint32_t mtu;			    /* a static PMTU, or 0 for the kernel's discovery */
	const char *controller;		    /* "aimd", "bbr", "cubic", "falcon", or NULL */
};

/* One router's queue towards the destination. A value of -1 is unavailable. */
struct cm_hop {
	uint32_t node;
	uint16_t ingress; /* interface ids */
	uint16_t egress;
	int64_t queue_bytes;
	int64_t queue_delay_us;
	int64_t capacity; /* bits per second */
	int64_t headroom_bytes;
	double utilization; /* 0 to 1 */
};

#define CM_MAX_HOPS 32

/* The latest answer to a probe of a stream's path. */
struct cm_path {
	int64_t age_us; /* since it came; -1 if none has, and then there are no hops */
	int64_t baseline_rtt_us;
	int64_t queue_delay_us; /* over all hops, with any that they leave unexplained; or -1 */
	int32_t bottleneck;	/* the place in `hops` of the longest queue, or -1 */
	uint16_t unobserved_hops;
	uint16_t hop_count;
	struct cm_hop hops[CM_MAX_HOPS]; /* in forward order */
};

/* Where a stream's manager runs. The fallback is embedded AIMD, until the daemon is back. */
enum { CM_MANAGER_EMBEDDED = 0, CM_MANAGER_DAEMON = 1, CM_MANAGER_FALLBACK = 2 };

/* What its controller goes by: loss alone, the routers' readings, or loss beside other traffic. */
enum { CM_MODE_BLIND = 0, CM_MODE_GUIDED = 1, CM_MODE_COMPETING = 2 };

/* Why. Later releases may add reasons. */
enum {
	CM_REASON_READINGS = 0,	       /* readings guide it */
	CM_REASON_RIVALS = 1,	       /* other traffic keeps the queue full */
	CM_REASON_CONTROLLER = 2,      /* its controller uses no readings */
	CM_REASON_NO_DAEMON = 3,       /* there is no daemon to send probes */
	CM_REASON_NO_PROBER = 4,       /* the daemon cannot send probes */
	CM_REASON_NOT_PROBED = 5,      /* the peer is local, or outside the daemon's --probe */
	CM_REASON_TOO_LITTLE_SENT = 6, /* it has not earned a probe yet */
	CM_REASON_NO_REPLY = 7,	       /* no probe has been answered lately */
	CM_REASON_UNEXPLAINED = 8,     /* the readings do not show its bottleneck */
};

struct cm_state {
	int32_t manager;
	int32_t mode;
	int32_t reason;
	char controller[68]; /* the one that runs */
	char text[512];	     /* all of this in one sentence, for a log */
};

/* A grant to send up to `nbytes` within `expires_us` microseconds. Follow it with cm_notify. */
typedef void cmapp_send_fn(void *arg, int32_t cm_streamid, uint32_t nbytes, uint32_t expires_us);
/* The stream's share in bits per second, and the RTT and its deviation in microseconds. */
typedef void cmapp_update_fn(void *arg, int32_t cm_streamid, uint64_t newrate, uint32_t srtt,
			     uint32_t rttdev);
/* The stream's new path MTU. */
typedef void cmapp_mtu_fn(void *arg, int32_t cm_streamid, uint32_t mtu);

/* The CM_ABI_VERSION of the library that is loaded. */
uint32_t cm_abi_version(void);

/* Later streams, also a child's, use the daemon at `socket`, or with NULL at its default socket. */
int32_t cm_connect(const char *socket);

/* Returns the stream's id. */
int32_t cm_open(const struct cm_stream_info *stream_info);
/*
 * Once it has returned, no callback of the stream runs, but for the one that has called it. It
 * waits for any on another thread, so hold no lock that they take. If two callbacks close each
 * other's streams at once, one gets CM_EDEADLOCK.
 */
int32_t cm_close(int32_t cm_streamid);
/* Returns the path MTU. */
int32_t cm_mtu(int32_t cm_streamid);

/*
 * Sets the stream's callbacks, each of which may be NULL. They run only within cm_dispatch. One
 * that another thread is dispatching may still get the former `arg`, so free that only after
 * cm_close.
 */
int32_t cm_register(int32_t cm_streamid, cmapp_send_fn *cmapp_send, cmapp_update_fn *cmapp_update,
		    cmapp_mtu_fn *cmapp_mtu, void *arg);
/*
 * Runs the callbacks that are due on the calling thread, waiting for the first up to `timeout_ms`
 * (-1: no limit) or until a signal. Returns how many ran. They may call any function here.
 */
int32_t cm_dispatch(int32_t timeout_ms);
/* Returns a descriptor that is readable when cm_dispatch has work. Do not read or close it. */
int32_t cm_fd(void);

/* Asks for one cmapp_send of one packet; or of up to k packets, 1 to 1024. */
int32_t cm_request(int32_t cm_streamid);
int32_t cm_request_k(int32_t cm_streamid, int32_t k);
/* Reports bytes just sent. 0 declines what is left of the oldest grant. */
int32_t cm_notify(int32_t cm_streamid, uint32_t nsent);
/* Reports the bytes received and lost since the last call. `rtt` is in microseconds, or -1. */
int32_t cm_update(int32_t cm_streamid, uint32_t nrecd, uint32_t nlost, uint8_t lossmode,
		  int32_t rtt);

/* Bits per second and microseconds. All three are -1 while there is no estimate. */
int32_t cm_query(int32_t cm_streamid, int64_t *rate, int32_t *srtt, int32_t *rttdev);
/* Which manager the stream has, whether readings guide it, and why. */
int32_t cm_query_state(int32_t cm_streamid, struct cm_state *state);
/* The routers' readings. Only the daemon probes, for "falcon" streams while they send. */
int32_t cm_query_path(int32_t cm_streamid, struct cm_path *path);
/*
 * Tells the flow that the stream's packets form, so that probes take their path among equal ones.
 * `protocol` is IPPROTO_UDP or IPPROTO_TCP, and ports are in host order. With a `flow_label` of -1
 * the daemon learns the label from a packet.
 */
int32_t cm_setflow(int32_t cm_streamid, int32_t protocol, uint16_t source_port,
		   uint16_t destination_port, int32_t flow_label);
/* Multiples of the last cmapp_update's values: each down is 0 to 1, and each up at least 1. */
int32_t cm_thresh(int32_t cm_streamid, float rate_downthresh, float rate_upthresh,
		  float rtt_downthresh, float rtt_upthresh);

/*
 * Both return the stream's macroflow id. A `cm_macroflowid` of -1 makes a new macroflow. Under the
 * daemon an id holds in all of a user's processes, and outlasts a restart while a stream has it.
 */
int32_t cm_getmacroflow(int32_t cm_streamid);
int32_t cm_setmacroflow(int32_t cm_macroflowid, int32_t cm_streamid);
/* The weight is 1 to 255. The priority is 0 (first) to 7. The defaults are 1 and 4. */
int32_t cm_setpolicy(int32_t cm_streamid, uint32_t weight, uint32_t priority);

/* Why this thread's last failed call failed, or 0 and "". The text lasts until its next failure. */
int32_t cm_errno(void);
const char *cm_error(void);

#ifdef __cplusplus
}
#endif

#endif
