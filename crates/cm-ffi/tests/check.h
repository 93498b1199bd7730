#include <cm.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PATIENCE_MS 60000

#define CHECK(condition) check(condition, #condition, __LINE__)
#define FAILS(call, code, reason) \
	CHECK((call) == -1 && cm_errno() == (code) && strstr(cm_error(), reason) != NULL)
#define REFUSED(call, reason) FAILS(call, CM_EINVAL, reason)

static void check(int holds, const char *what, int line)
{
	if (!holds) {
		(void)fprintf(stderr, "line %d: %s (last error: %s)\n", line, what, cm_error());
		exit(1);
	}
}
