#pragma once

#define SEALIFT_VERSION "0.1.0"
