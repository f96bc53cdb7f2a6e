//! What a unit of each resource is worth to a batch: the dual of buying fractions of nodes for its total demand.

const EPSILON: f64 = 1e-9;

/// Maximises the sum of `y >= 0` such that `row · y <= 1` for every row, by the simplex method.
///
/// A row is an offer: the share of the demand for each resource that a dollar of it covers. `y` is then the part of
/// the lowest possible bill that each resource accounts for.
pub(crate) fn shares(rows: &[f64], width: usize) -> Vec<f64> {
    // Each line is one basic variable: its coefficients, then its value. The last line is the objective.
    let mut table: Vec<f64> = rows.chunks(width).flat_map(|row| row.iter().copied().chain([1.0])).collect();
    let (height, stride) = (rows.len() / width, width + 1);
    let is_bounded = |column: usize| rows.chunks(width).any(|row| row[column] > 0.0);
    table.extend((0..width).map(|column| if is_bounded(column) { -1.0 } else { 0.0 }).chain([0.0]));
    let (mut free, mut basic): (Vec<_>, Vec<_>) = ((0..width).collect(), (width..width + height).collect());

    // An early stop still leaves a feasible point, which is all that a guide needs.
    for _ in 0..20 * width {
        let objective = &table[height * stride..];
        let entering =
            (0..width).filter(|it| objective[*it] < -EPSILON).min_by(|a, b| objective[*a].total_cmp(&objective[*b]));
        let Some(column) = entering else { break };
        let ratio = |line: &usize| table[line * stride + width] / table[line * stride + column];
        let bounding = (0..height).filter(|line| table[line * stride + column] > EPSILON);
        let Some(line) = bounding.min_by(|a, b| ratio(a).total_cmp(&ratio(b))) else { break };

        let scale = 1.0 / table[line * stride + column];
        let mut pivot: Vec<_> = table[line * stride..][..stride].iter().map(|it| it * scale).collect();
        pivot[column] = scale;
        for other in table.chunks_mut(stride) {
            let factor = std::mem::take(&mut other[column]);
            other.iter_mut().zip(&pivot).for_each(|(cell, pivot)| *cell -= factor * pivot);
        }
        table[line * stride..][..stride].copy_from_slice(&pivot);
        std::mem::swap(&mut free[column], &mut basic[line]);
    }
    let value = |variable| basic.iter().position(|it| *it == variable).map_or(0.0, |line| table[line * stride + width]);
    (0..width).map(|variable| value(variable).max(0.0)).collect()
}

#[cfg(test)]
mod tests {
    use super::shares;

    #[test]
    fn two_complementary_offers_share_the_bill() {
        let found = shares(&[2.0, 1.0, 1.0, 3.0, 0.5, 0.5], 2);
        assert!((found[0] - 0.4).abs() < 1e-9 && (found[1] - 0.2).abs() < 1e-9, "{found:?}");
    }

    #[test]
    fn a_resource_that_comes_in_excess_is_free() {
        assert_eq!(shares(&[1.0, 8.0, 0.0], 3), [1.0, 0.0, 0.0]);
    }
}
