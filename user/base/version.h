#pragma once

#define PROFBPF_VERSION "0.1.0"
