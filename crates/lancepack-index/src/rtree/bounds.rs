//! The rectangle around a geometry.

use arrow::array::Array;
use arrow::datatypes::Field;
use geo_traits::*;
use geoarrow_array::array::from_arrow_array;
use geoarrow_array::{GeoArrowArrayAccessor, downcast_geoarrow_array};
use geoarrow_schema::GeoArrowType;
use geoarrow_schema::error::GeoArrowResult;

/// The lowest x and y, and then the highest.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Bounds(pub [f64; 4]);

impl Bounds {
    pub(super) const EMPTY: Self = Self([f64::INFINITY, f64::INFINITY, f64::NEG_INFINITY, f64::NEG_INFINITY]);

    pub(super) fn is_empty(self) -> bool {
        self.0[0] > self.0[2] || self.0[1] > self.0[3]
    }

    /// The rectangle around both. A side that is not a number is ignored.
    pub(super) fn around(self, Self(other): Self) -> Self {
        let [left, bottom, right, top] = self.0;
        Self([left.min(other[0]), bottom.min(other[1]), right.max(other[2]), top.max(other[3])])
    }

    /// Where the centre of `inner` is, on a grid that spans this rectangle. Beyond the grid it is on the edge.
    pub(super) fn cell_of(self, Self(inner): Self) -> [u16; 2] {
        [0, 1].map(|axis| {
            let (centre, span) = (inner[axis].midpoint(inner[axis + 2]), self.0[axis + 2] - self.0[axis]);
            ((centre - self.0[axis]) / span * f64::from(u16::MAX)) as u16
        })
    }

    fn add(&mut self, corner: impl CoordTrait<T = f64>) {
        *self = self.around(Self([corner.x(), corner.y(), corner.x(), corner.y()]));
    }

    fn add_line(&mut self, line: &impl LineStringTrait<T = f64>) {
        line.coords().for_each(|corner| self.add(corner));
    }

    fn add_polygon(&mut self, polygon: &impl PolygonTrait<T = f64>) {
        polygon.exterior().into_iter().chain(polygon.interiors()).for_each(|ring| self.add_line(&ring));
    }

    fn add_point(&mut self, point: &impl PointTrait<T = f64>) {
        point.coord().into_iter().for_each(|corner| self.add(corner));
    }

    fn add_geometry(&mut self, geometry: &impl GeometryTrait<T = f64>) {
        match geometry.as_type() {
            GeometryType::Point(point) => self.add_point(point),
            GeometryType::LineString(line) => self.add_line(line),
            GeometryType::Polygon(polygon) => self.add_polygon(polygon),
            GeometryType::MultiPoint(all) => all.points().for_each(|point| self.add_point(&point)),
            GeometryType::MultiLineString(all) => all.line_strings().for_each(|line| self.add_line(&line)),
            GeometryType::MultiPolygon(all) => all.polygons().for_each(|polygon| self.add_polygon(&polygon)),
            GeometryType::GeometryCollection(all) => all.geometries().for_each(|part| self.add_geometry(&part)),
            GeometryType::Triangle(triangle) => triangle.coords().into_iter().for_each(|corner| self.add(corner)),
            GeometryType::Line(line) => line.coords().into_iter().for_each(|end| self.add(end)),
            GeometryType::Rect(rectangle) => {
                let (low, high) = (rectangle.min(), rectangle.max());
                let own = Self([low.x(), low.y(), high.x(), high.y()]);
                *self = if own.is_empty() { *self } else { self.around(own) };
            }
        }
    }
}

/// Whether a field holds geometries: a GeoArrow type, or else points, WKB or WKT by its plain type.
pub(crate) fn is_geometry(field: &Field) -> bool {
    GeoArrowType::from_arrow_field(field).is_ok()
}

/// The bounds of each geometry that is not null.
pub(super) fn bounds_of(values: &dyn Array, field: &Field) -> GeoArrowResult<Vec<Option<Bounds>>> {
    fn of_each<'a>(geometries: &'a impl GeoArrowArrayAccessor<'a>) -> GeoArrowResult<Vec<Option<Bounds>>> {
        let of_one = |geometry| {
            let mut bounds = Bounds::EMPTY;
            bounds.add_geometry(&geometry);
            bounds
        };
        geometries.iter().map(|geometry| Ok(geometry.transpose()?.map(of_one))).collect()
    }
    let geometries = from_arrow_array(values, &field.clone().with_data_type(values.data_type().clone()))?;
    let geometries = geometries.as_ref();
    downcast_geoarrow_array!(geometries, of_each)
}
