// For library functions that are long or hold loops. A copy at each call would multiply the time of a build.
// requires: types

#define OUTLINED static __attribute__((noinline))
