#define WARP 32
