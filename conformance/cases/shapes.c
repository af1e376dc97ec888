#include "conformance/cases/shapes.h"

#include "core/task.h"

const conf_listed_shape conf_listed_shapes[] = {
    /* small, ragged and empty */
    [1] = {0},
    {1, {0}},
    {1, {1}},
    {1, {333}},
    {2, {0, 5}},
    {2, {5, 0}},
    {2, {7, 1}},
    {2, {3, 129}},
    {2, {4, 256}},
    {2, {131, 33}},
    {3, {0, 2, 3}},
    {3, {3, 5, 47}},
    {4, {2, 3, 4, 65}},
    /* several blocks */
    [14] = {2, {128, 256}},
    {2, {130, 259}},
    {3, {2, 129, 131}},
    /* several grains */
    [17] = {2, {515, 1030}},
    {3, {3, 300, 301}},
    {2, {2, FP8_GRAIN + 37}},
    {2, {70001, 5}},
    {2, {4, FP8_FUSED_TILE + 1}},
    {2, {256, 2048}},
};
