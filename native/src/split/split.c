// Runs the stages in order over the whole passage. Each splits further the pieces that the one before left.
#include "split/split.h"

#include "split/matches.h"

static unsigned planes_used(const ft_split_spec *stage) {
    switch (stage->kind) {
    case FT_SPLIT_GRAMMAR:
        return 1 + (stage->grammar.han ? FT_HAN : stage->grammar.cased ? FT_LOWER : FT_WORD_PREFIX);
    case FT_SPLIT_RUN:
        return 1 + stage->prefixed;
    case FT_SPLIT_CHOICES:
        return 1;
    case FT_SPLIT_SEAMS:
        return 8;
    default:
        return 0;
    }
}

static bool is_character(uint32_t code) {
    return code < FT_CODE_POINTS && (code & ~0x7FFu) != 0xD800;
}

// `classified` is the stage whose table is in force, if any.
static bool stage_valid(const ft_split_spec *stage, const ft_split_spec *classified) {
    if (stage->bytewise && stage->kind != FT_SPLIT_RUN && stage->kind != FT_SPLIT_CHOICES) return false;
    if (stage->kind == FT_SPLIT_PREFIX) return is_character(stage->prefix) && is_character(stage->replaced);
    if (stage->kind == FT_SPLIT_RUN && (!stage->least || (stage->ends_line && stage->most))) return false;
    return planes_used(stage) && classified && classified->bytewise == stage->bytewise &&
           stage->first_plane <= 8 - planes_used(stage);
}

ft_status ft_splitter_init(ft_splitter *splitter, const ft_split_spec *stages, size_t count) {
    splitter->stages = calloc(count + 1, sizeof *stages);
    if (!splitter->stages) return FT_NO_MEMORY;
    const ft_split_spec *classified = NULL;
    for (const ft_split_spec *stage = stages; splitter->count < count; stage++) {
        if (stage->planes) classified = stage;
        if (stage->kind == FT_SPLIT_PREFIX) classified = NULL; // it rewrites the text
        if (!stage_valid(stage, classified) || (stage > stages && stage[-1].bytewise && !stage->bytewise))
            return FT_BAD_TABLE;
        if (stage->kind == FT_SPLIT_SEAMS && splitter->count + 1 < count) return FT_BAD_TABLE; // comes last
        ft_split_spec *own = splitter->stages + splitter->count++;
        *own = *stage;
        own->planes = stage->planes ? ft_copy(stage->planes, stage->bytewise ? 256 : FT_CODE_POINTS) : NULL;
        own->choices = (ft_choices){0};
        if (stage->planes && !own->planes) return FT_NO_MEMORY;
        if (stage->kind == FT_SPLIT_CHOICES)
            FT_TRY(ft_choices_init(&own->choices, &stage->choices, stage->bytewise));
    }
    return FT_OK;
}

void ft_splitter_clear(ft_splitter *splitter) {
    for (size_t i = 0; i < splitter->count; i++) {
        free((void *)splitter->stages[i].planes);
        ft_choices_clear(&splitter->stages[i].choices);
    }
    free(splitter->stages);
}

// Masks for the passage's text, with walls at both ends and at each insertion.
static ft_status start_masks(ft_masks *masks, const ft_passage *passage, ft_split_scratch *scratch) {
    size_t count = passage->text.length / 64 + 1, bitmap_size = (count + 1) * sizeof(uint64_t);
    ft_block *blocks = ft_buffer_reserve(&scratch->blocks, (count + 1) * sizeof(ft_block));
    uint64_t *bitmaps = ft_buffer_reserve(&scratch->bitmaps, 2 * bitmap_size);
    if (!blocks || !bitmaps) return FT_NO_MEMORY;
    memset(bitmaps, 0, 2 * bitmap_size);
    *masks = (ft_masks){passage->text, count, blocks, bitmaps, bitmaps + count + 1};
    ft_set_bit(masks->walls, 0);
    ft_set_bit(masks->walls, passage->text.length);
    for (size_t i = 0; i < passage->insertion_count; i++) {
        assert(passage->insertions[i].position <= passage->text.length);
        assert(!i || passage->insertions[i - 1].position <= passage->insertions[i].position);
        ft_set_bit(masks->walls, passage->insertions[i].position);
    }
    return FT_OK;
}

static ft_status list_words(const ft_masks *masks, bool any_dropped, ft_passage *passage,
                            ft_split_scratch *scratch) {
    size_t size = (passage->text.length + 1) * sizeof(uint32_t);
    uint32_t *starts = ft_buffer_reserve(&scratch->starts, size);
    uint32_t *ends = any_dropped ? ft_buffer_reserve(&scratch->ends, size) : NULL;
    if (!starts || (any_dropped && !ends)) return FT_NO_MEMORY;
    passage->word_count = FT_DISPATCH(ft_list_pieces)(masks, starts, ends);
    passage->starts = starts;
    passage->ends = ends ? ends : starts + 1;
    for (size_t i = 0; FT_CHECKED && i < passage->word_count; i++)
        assert(starts[i] < passage->ends[i] && passage->ends[i] <= starts[i + 1]);
    return FT_OK;
}

static ft_status keep_stock_walls(const ft_masks *masks, ft_passage *passage, ft_split_scratch *scratch) {
    uint64_t *walls = ft_buffer_reserve(&scratch->stock_walls, masks->count * sizeof *walls);
    if (!walls) return FT_NO_MEMORY;
    passage->stock_walls = memcpy(walls, masks->walls, masks->count * sizeof *walls);
    return FT_OK;
}

ft_status ft_split(const ft_splitter *splitter, ft_passage *passage, ft_split_scratch *scratch) {
    ft_masks masks;
    bool any_dropped = false;
    unsigned side = 0;
    FT_TRY(start_masks(&masks, passage, scratch));
    for (const ft_split_spec *stage = splitter->stages; stage < splitter->stages + splitter->count; stage++) {
        if (stage->planes) FT_DISPATCH(ft_classify)(&masks, stage->planes, stage->bytewise);
        if (stage->kind == FT_SPLIT_GRAMMAR) {
            FT_DISPATCH(ft_split_grammar)(&masks, stage);
        } else if (stage->kind == FT_SPLIT_SEAMS) {
            if (passage->tells_seams) FT_TRY(keep_stock_walls(&masks, passage, scratch));
            FT_DISPATCH(ft_split_seams)(&masks);
        } else if (stage->kind == FT_SPLIT_PREFIX) {
            FT_TRY(list_words(&masks, any_dropped, passage, scratch));
            uint32_t *starts = scratch->starts.data;
            FT_TRY(ft_prefix_words(stage, passage, starts, &scratch->texts[side], &scratch->origins[side]));
            FT_TRY(start_masks(&masks, passage, scratch));
            for (size_t i = 0; i < passage->word_count; i++) ft_set_bit(masks.walls, starts[i]);
            any_dropped = false;
            side ^= 1;
        } else {
            FT_DISPATCH(ft_split_matches)(&masks, stage);
            any_dropped |= stage->behavior == FT_REMOVED;
        }
    }
    return list_words(&masks, any_dropped, passage, scratch);
}
